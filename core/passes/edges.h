#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/ir/graph.h"
#include "core/passes/place.h"

namespace kerf {

enum class Direction : uint8_t { kIn, kOut };

// Whether the host can pass a typed value into a partition or take it out of one; if not, why.
using EdgeRule = std::function<absl::Status(const Value&, Direction)>;

// Keeps tensors that the host cannot pass, such as Caffe2's bools, on one side of the edge.
class Edges {
 public:
  // `graph` must outlive this.
  Edges(const Graph& graph, EdgeRule rule);

  // Empty if a partition can return the value.
  std::string WhyNotOut(ValueId id) const;

  // Moves ops to the host until no such tensor passes between it and a backend. Linear in the
  // graph.
  void Enforce(Placement& placement) const;

 private:
  std::string WhyNot(ValueId id, Direction direction) const;

  const Graph& graph_;
  EdgeRule rule_;
  std::vector<std::vector<NodeId>> readers_;
};

}  // namespace kerf
