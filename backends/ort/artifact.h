#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <string>

#include "base/dtype.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

// An artifact is the optimized model in file 0, and one file for each of its weights, with the
// weight's prepacked forms after it. Equal weights thus give equal files, whose pages all graphs
// share.
namespace kerf::ort {

// Replaces the files that ONNX Runtime has saved by an artifact's, which are named 0, 1 and so on.
void SplitIntoArtifact(const std::filesystem::path& folder);

// Replaces all in the folder by an artifact that each load must optimize. The model's external
// tensors are among `weights`.
void WriteUnoptimized(onnx::ModelProto model, std::span<const TensorView> weights,
                      const std::filesystem::path& folder);
bool IsUnoptimized(const onnx::ModelProto& model);

// The artifact's model, for files that now have the given names.
onnx::ModelProto ModelOfArtifact(const std::filesystem::path& folder,
                                 std::span<const char* const> files);

// These three are for the folder that SplitIntoArtifact has left. The first gives the types of the
// ops whose weights have a packed form. The others leave that out for some types: in a copy of the
// model, or in the folder.
std::set<std::string> PackingOpTypes(const std::filesystem::path& folder);
onnx::ModelProto ModelWithoutPacking(const std::filesystem::path& folder,
                                     const std::set<std::string>& op_types);
void DropPacking(const std::filesystem::path& folder, const std::set<std::string>& op_types);

}  // namespace kerf::ort
