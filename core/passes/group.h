#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/ir/graph.h"

namespace kerf {

// An op and a reader of its result that a runtime computes together, with other arithmetic than if
// the result passed between them as its type says.
struct Tie {
  NodeId producer;
  NodeId reader;
  std::string_view kind;  // Such as "float16 chain".
};

// Ops that must all be in one partition, or all on the host.
struct Group {
  std::vector<NodeId> nodes;  // Ascending.
  std::string_view kind;
};

// Joins tied ops, and those on a path between two of a group. Linear in the graph.
std::vector<Group> MakeGroups(const Graph& graph, std::span<const Tie> ties);

}  // namespace kerf
