#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "core/options.h"
#include "core/passes/group.h"
#include "core/passes/oracle.h"
#include "core/passes/shape_gaps.h"

namespace kerf {

inline constexpr int kHost = -1;

struct Place {
  int backend = kHost;
  std::string reason;  // Why the op is on the host.
};
using Placement = std::vector<Place>;  // By node.

// By node: whether the blocklist names it. `source_ops` are the op types of the caller's net, by
// position. Fails on a position that the net does not have.
absl::StatusOr<std::vector<bool>> ResolveBlocklist(const Graph& graph,
                                                   std::span<const std::string> source_ops,
                                                   const Blocklist& blocklist);

struct PlacementRules {
  const std::vector<bool>& blocked;
  const ShapeGaps& gaps;
  // The backends to try, in order.
  std::span<const int> backends;
  bool offload_lookups = false;
  std::span<const Group> groups;
};

// Puts each op on the first backend that accepts it alone. A refusal is not an error: the op stays
// on the host with the reason. A group that this would share among backends goes to the first that
// accepts all of it. Fails only if a backend cannot be asked.
absl::StatusOr<Placement> PlaceOps(const Graph& graph, const PlacementRules& rules,
                                   const Oracle& oracle);

}  // namespace kerf
