#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "core/options.h"

namespace kerf {

// What shape inference could not find out.
struct ShapeGaps {
  // By node: why its shape rule gave no answer. Empty if it did.
  std::vector<std::string> of_node;
  // By value: the first cause of its having no type. Empty if it has one.
  std::vector<std::string> of_value;
};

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
