#pragma once

#include "absl/status/status.h"
#include "core/ir/graph.h"

namespace kerf {

// Checks what holds for every graph, whatever its ops: each value is defined once and before its
// uses, a symbol has one bound, weights have static types, and known elements fit their types.
absl::Status Verify(const Graph& graph);

}  // namespace kerf
