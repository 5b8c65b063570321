#pragma once

#include <vector>

#include "core/onnx/fuse/match.h"

namespace kerf::fuse {

struct Fusions {
  // Each group can be one op, since none of its lookups depends on another.
  std::vector<std::vector<Match>> groups;
  // By node: whether nothing needs it once the groups are ops.
  std::vector<bool> replaced;
};

// The pooled lookups in a graph of ONNX ops that has its types. One whose gathered rows have
// another reader is left alone. Linear in the graph.
Fusions FindLookups(const Graph& graph);

}  // namespace kerf::fuse
