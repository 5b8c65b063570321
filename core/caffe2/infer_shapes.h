#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "core/options.h"
#include "core/passes/shape_gaps.h"

namespace kerf {

// Gives types to the graph's inputs, from the spec's hints or from the ops that read them, and then
// to every value that follows from those. An op that fails costs only what depends on it,
// and not even that if the spec has a hint for its output.
//
// Two things are the caller's mistake and fail the whole call, unless the op is in `blocked`: an
// input without a shape that an offloadable op reads, and a shape that contradicts a weight.
absl::StatusOr<ShapeGaps> InferShapes(Graph& graph, const Spec& spec,
                                      const std::vector<bool>& blocked);

// Checks that each op's outputs have the types that its shape rule gives.
absl::Status VerifyShapes(const Graph& graph);

}  // namespace kerf
