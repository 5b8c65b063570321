#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// A runtime refuses an opset that is newer than itself, though few ops change from one to the next.
// This lowers the graph's opsets to the newest that a backend takes, and pins the ops that would
// then mean something else.
absl::Status LowerOpsets(Graph& graph, std::span<const Backend* const> backends);

}  // namespace kerf
