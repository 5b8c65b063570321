#pragma once

#include <filesystem>
#include <map>

#include "client/cli/external_data.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf::cli {

// Where a model's own file has the raw_data of some of its tensors.
using RawDataRanges = std::map<const onnx::TensorProto*, ExternalRange>;

// Parses all but the raw_data of the main graph's large initializers, which stays on disk.
absl::StatusOr<RawDataRanges> ParseOnnxFile(const std::filesystem::path& path,
                                            onnx::ModelProto& model);

}  // namespace kerf::cli
