#pragma once

#include <map>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/backend.h"
#include "onnx/onnx_pb.h"

namespace kerf {

// Shapes by the value's name. Nothing stands for no rank.
using BelievedShapes = absl::flat_hash_map<std::string, std::optional<onnx::TensorShapeProto>>;

// Has a backend open a whole model as a host would, and returns the shapes that it then gives the
// model's outputs and the `values`: what it infers, merged with what the model declares. It opens
// the model at `opsets`, with inputs in place of marked weights and of the ops that only a host
// has. Fails with the backend's refusal.
absl::StatusOr<BelievedShapes> OpenAsHost(const onnx::ModelProto& model,
                                          const std::map<std::string, int64_t>& opsets,
                                          std::span<const std::string> values,
                                          const Backend& backend);

}  // namespace kerf
