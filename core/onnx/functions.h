#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "base/limits.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf {

// Replaces the calls of local functions by their bodies. Returns, for each node of the main graph,
// the index of the node that it comes from. Refuses a model that would then pass the limits on ops,
// size or nesting.
//
// A function stays if its ops mean something else in the model's opsets, or if it stands in for an
// op that the runtime may have a kernel for.
absl::StatusOr<std::vector<int>> InlineFunctions(onnx::ModelProto& model, const Limits& limits);

}  // namespace kerf
