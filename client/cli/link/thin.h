#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/digest.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf::cli {

// Nothing unless the model has an Onnxifi op.
std::optional<std::string> ThinModelId(const onnx::ModelProto& model);

// Puts each Onnxifi op's partition in its place, with the weights marked by their digests. `read`
// gives those weights that stand for attributes.
absl::Status InlinePartitions(
    onnx::ModelProto& thin, const std::function<absl::StatusOr<std::string>(const Digest&)>& read);

}  // namespace kerf::cli
