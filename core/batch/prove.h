#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/backend.h"
#include "core/options.h"
#include "core/passes/plan.h"

namespace kerf {

// Sets each partition's `batching` if its rows are proved independent, and its `batch_hazard` if
// not. Fails if `options.pad` cannot be followed, or a backend cannot be asked. Linear in the
// graph.
absl::Status ProveBatching(const Graph& source, Plan& plan, const TransformOptions& options,
                           std::span<const Backend* const> backends);

// The same proof for one op, of whose tensors only first dimensions vary. UNIMPLEMENTED with the
// reason unless each of `results` has its rows there, or is fixed.
absl::Status CheckRowsStayApart(const Graph& graph, const Node& node,
                                std::span<const ValueId> results);

}  // namespace kerf
