#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "backends/onnxifi/abi.h"

struct OrtSessionOptions;

namespace onnx {
class ModelProto;
class StringStringEntryProto;
class TensorProto;
}  // namespace onnx

// The files that ONNX Runtime saves an optimized model in, and how they become an artifact's. All
// of these throw a provider::Failure.
namespace kerf::ort {

inline constexpr const char* kOptimizedModel = "optimized.onnx";
inline constexpr const char* kOptimizedData = "optimized.data";

// Smaller weights stay in the model, where shape inference can read them, and take no page of their
// own.
inline constexpr int64_t kLeastExternalBytes = 4096;

// Has a session write those two files into `folder`.
void SaveOptimizedInto(const std::filesystem::path& folder, bool with_packing,
                       OrtSessionOptions* options);

void Require(bool holds, onnxStatus status, const std::string& message);

onnx::ModelProto ReadModel(const std::filesystem::path& path);
// As the artifact's file 0.
void WriteModel(const onnx::ModelProto& model, const std::filesystem::path& folder);
void WriteBytes(std::string_view bytes, const std::filesystem::path& file);

void ForEachExternal(onnx::ModelProto& model, const std::function<void(onnx::TensorProto&)>& visit);
// The value of one of the tensor's external_data entries.
std::string& Entry(onnx::TensorProto& tensor, std::string_view key);
// Whether the entry lists a weight's packed form: "<op type>+<hash>|offset;length;checksum|...".
bool IsPacking(const onnx::StringStringEntryProto& entry);

// Writes the tensor's elements from `elements` and then its packed forms from `packed` into the new
// file `part`, each on a page of its own, and points the tensor there.
void MoveIntoPart(onnx::TensorProto& tensor, const std::filesystem::path& elements,
                  const std::filesystem::path& packed, const std::filesystem::path& part);
// Makes the tensor's elements part of the model.
void MoveIntoModel(onnx::TensorProto& tensor, const std::filesystem::path& elements);

}  // namespace kerf::ort
