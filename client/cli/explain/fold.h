#pragma once

#include <vector>

namespace kerf::v1 {
class Explanation;
}  // namespace kerf::v1

namespace kerf::cli {

// Ops that are drawn as one: a range of Explanation.ops, without its end. Those are in the order in
// which they run, so boxes cannot form a cycle.
struct Box {
  int size() const { return end - begin; }

  int begin = 0;
  int end = 0;
};

// Divides the ops into few enough boxes to take in, and for Graphviz to lay out quickly. A box has
// ops of one place only, unless the places themselves are too many. Boxes end where the fewest
// tensors are live, which is between a net's blocks.
std::vector<Box> Fold(const v1::Explanation& explanation);

// The op's partition, or -1 on the host.
int PlaceOf(const v1::Explanation& explanation, int op);

}  // namespace kerf::cli
