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

// Keeps tensors that the host cannot pass, such as Caffe2's bools, on one side of the edge, and
// groups too.
class Edges {
 public:
  // `graph` and `groups` must outlive this.
  Edges(const Graph& graph, EdgeRule rule, std::span<const Group> groups = {});

  // Null for an op that is in none.
  const Group* GroupOf(NodeId id) const { return group_of_.empty() ? nullptr : group_of_[id]; }
  // The length of the longest prefix of `nodes` that has all or none of each group.
  size_t WholeGroupsPrefix(std::span<const NodeId> nodes) const;

  // Empty if a partition can return the value.
  std::string WhyNotOut(ValueId id) const;

  // Moves ops to the host until no such tensor passes between it and a backend, and it has all or
  // none of each group. Linear in the graph.
  void Enforce(Placement& placement) const;

  // Moves to the host the ops on weights alone that only the host reads. Their results would travel
  // on every run, and be no constants there. Call Enforce afterwards.
  void KeepConstantsWithReaders(Placement& placement) const;

 private:
  std::string WhyNot(ValueId id, Direction direction) const;

  const Graph& graph_;
  EdgeRule rule_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<const Group*> group_of_;  // Empty without groups.
};

}  // namespace kerf
