#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/ir/graph.h"

namespace kerf {

// Whether the op gives the same `results` when its inputs' first dimensions are padded to their
// bounds and the results are cut back. Returns UNIMPLEMENTED with the reason if not.
absl::Status CheckPaddable(const Graph& graph, const Node& node, std::span<const ValueId> results);

}  // namespace kerf
