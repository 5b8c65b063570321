#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/passes/place.h"

namespace kerf {

// The ops that `outputs` depend on, in order.
std::vector<NodeId> NeededOps(const Graph& graph, std::span<const ValueId> outputs);

// What keeps those ops from being one graph of a backend, such as "Foo (op 3): it is not known".
// Empty if nothing does.
std::string ListObstacles(const Graph& graph, std::span<const NodeId> nodes,
                          std::span<const ValueId> outputs, const Placement& placement);

}  // namespace kerf
