#pragma once

#include <span>
#include <vector>

#include "core/ir/graph.h"
#include "core/passes/place.h"

namespace kerf {

// Nodes that run one after another in the same place.
struct Stage {
  int backend = kHost;
  std::vector<NodeId> nodes;  // In the graph's order.
};

// Orders the nodes into stages, so that each comes after all that it depends on. Stages cannot
// form a cycle, then, directly or through the host. With one backend and device, no order has fewer
// stages off the host. Equal inputs give equal stages, in O(n log n).
//
// Besides data, a host op depends on earlier host ops that use the same blob name for another
// value, that share an object with it which may not be a tensor, or that are pinned like itself.
// A group in one place is in one stage, unless that order forbids it.
std::vector<Stage> Cut(const Graph& graph, const Placement& placement,
                       std::span<const Group> groups = {});

// How many of `nodes`, from the first, together read and return at most `max_tensors`; at least
// one. `reads` is from CountReads.
size_t NarrowPrefix(const Graph& graph, std::span<const NodeId> nodes, std::span<const int> reads,
                    int64_t max_tensors);

}  // namespace kerf
