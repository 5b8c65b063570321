#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/precision.h"
#include "core/ir/tensor.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf {

using WeightPrecisions = std::map<std::string, Precision>;

// Those below float32, of a model that WriteOnnx made.
WeightPrecisions PrecisionsOf(const onnx::ModelProto& model);

// Gives a weight's packed elements, which must last until the next call.
using ReadWeight = std::function<absl::StatusOr<std::string_view>(const std::string& name)>;

// Replaces the products and the lookups that read those weights by ops on quantized ones, which
// become inputs of the model and are returned by name. What nothing reads any more is removed. A
// weight that is not finite stays exact. bf16 is left to the engine.
absl::StatusOr<std::map<std::string, Tensor>> LowerPrecisions(onnx::ModelProto& model,
                                                              const WeightPrecisions& precisions,
                                                              const ReadWeight& read);

// Sets the model's kTunedKey, or for an empty `description` removes it.
void NoteTuning(const std::string& description, onnx::ModelProto& model);

}  // namespace kerf
