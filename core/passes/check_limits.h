#pragma once

#include "absl/status/status.h"
#include "base/limits.h"
#include "core/ir/graph.h"

namespace kerf {

// Errors name the limit and its setting.
absl::Status CheckOpCount(int64_t ops, const Limits& limits);
absl::Status CheckNetSize(size_t bytes, const Limits& limits);
// The ops with those of subgraphs, their nesting, and the ranks and sizes of inputs and weights.
absl::Status CheckLimits(const Graph& graph, const Limits& limits);

}  // namespace kerf
