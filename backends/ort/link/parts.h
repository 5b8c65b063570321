#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

// Where a linked model's weights come from, and where they go.
namespace kerf::ort {

// Turns each digest mark into external data in the folder `weights`, or into the elements.
absl::Status ResolveMarks(onnx::ModelProto& model, const std::filesystem::path& weights);

// Leaves a model that was saved in `folder` only the packed forms that no CPU and no release can
// misread, and takes back the weights that shape inference may read.
void MendSavedWeights(onnx::ModelProto& saved, const std::filesystem::path& folder);

// Gives the weights of `source` the packed forms that `saved` has under their names.
void CopyPacking(onnx::ModelProto& saved, onnx::ModelProto& source);

// Moves the external data, from `weights` or from the saved file in `folder`, into the files 1, 2
// and so on of `folder`.
void WriteParts(onnx::ModelProto& model, const std::filesystem::path& weights,
                const std::filesystem::path& folder);

}  // namespace kerf::ort
