#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/passes/plan.h"

// What people want to know of a plan, and a transform has no use for.
namespace kerf {

// The most bytes that the partition's inputs and results hold at once, at the bounds, if its ops
// run in order and each result is freed after its last reader. Nothing if a tensor has no bound.
std::optional<int64_t> PeakActivationBytes(const Graph& graph, const Partition& partition);

// Whether all its ops allow padding; if not, names the first. `reads` is from CountReads.
absl::Status CheckPaddable(const Graph& graph, const Partition& partition,
                           std::span<const int> reads);

// What would follow if a backend took every op of one type.
struct Opportunity {
  std::string op_type;
  int partitions_saved = 0;
  // With those that only lack a shape because of that type.
  int ops_gained = 0;
};

// The best first. Each takes a cut of the graph, so only the host's most frequent types are tried.
// `blocked` is by node.
std::vector<Opportunity> FindOpportunities(const Graph& graph, const Plan& plan,
                                           const std::vector<bool>& blocked);

}  // namespace kerf
