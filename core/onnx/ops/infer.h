#pragma once

#include <span>

#include "core/backend.h"
#include "core/onnx/ops/schemas.h"
#include "core/onnx/types.h"
#include "core/passes/shape_gaps.h"

namespace kerf::onnx_ops {

// Gives types to the results of a graph of ONNX ops whose inputs and weights have theirs. A size
// that nothing bounds is a symbol without a bound.
//
// Models often declare the shapes of one example run, so `declared`, by value, counts only for ops
// that nobody can infer, and for sizes that the user has bounded by name.
//
// Those types expect that dimensions of one name are equal, that a scalar is fed as one, and that a
// size which a Reshape computes is not 0. A second pass expects none of it, and sets Value::proven.
absl::StatusOr<ShapeGaps> InferShapes(Graph& graph, std::span<const OnnxType> declared,
                                      std::span<const Backend* const> backends,
                                      const InferenceOptions& options = {});

// By value: what the first of those passes finds if the inputs have these types, some results have
// the `known` shapes, and nothing is declared.
absl::StatusOr<Facts> ExpectFacts(const Graph& graph, std::span<const OnnxType> inputs,
                                  std::map<ValueId, Shape> known,
                                  std::span<const Backend* const> backends,
                                  const InferenceOptions& options);

}  // namespace kerf::onnx_ops
