#include "backends/ort/saved_data.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/provider/provider.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"
#include "onnxruntime_cxx_api.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

constexpr std::streamoff kAlignment = 4096;
// Linux can cache what is written in such pieces as huge pages, and so map it. A lookup in a large
// table then spends far less time on finding its rows' addresses.
constexpr int64_t kHugePage = 2 << 20;

void Read(std::ifstream& data, std::string& bytes) {
  Require(data.read(bytes.data(), std::ssize(bytes)).good(), ONNXIFI_STATUS_NO_DEVICE_RESOURCES,
          "the optimized weights are cut short; is the disk full?");
}

// Appends a range of `from` to `out`, and sets `offset` to where it now starts.
void MoveRange(const fs::path& from, std::string& offset, const std::string& length,
               std::ofstream& out) {
  std::ifstream data(from, std::ios::binary);
  data.seekg(std::stoll(offset));
  out << std::string((kAlignment - (out.tellp() % kAlignment)) % kAlignment, '\0');
  offset = std::to_string(out.tellp());
  std::string piece;
  for (int64_t left = std::stoll(length); left > 0; left -= std::ssize(piece)) {
    piece.resize(std::min<int64_t>(left, kHugePage));
    Read(data, piece);
    out << piece;
  }
}

void MovePacking(const fs::path& from, std::string& list, std::ofstream& out) {
  std::vector<std::string> blobs = absl::StrSplit(list, '|');
  for (std::string& blob : std::span(blobs).subspan(1)) {
    std::vector<std::string> fields = absl::StrSplit(blob, ';');
    MoveRange(from, fields.at(0), fields.at(1), out);
    blob = absl::StrJoin(fields, ";");
  }
  list = absl::StrJoin(blobs, "|");
}

void Close(std::ofstream& out) {
  out.close();
  Require(out.good(), ONNXIFI_STATUS_NO_DEVICE_RESOURCES,
          "cannot write the compiled graph; is the disk full?");
}

}  // namespace

void SaveOptimizedInto(const fs::path& folder, bool with_packing, OrtSessionOptions* options) {
  Ort::UnownedSessionOptions unowned(options);
  unowned.SetOptimizedModelFilePath((folder / kOptimizedModel).c_str());
  unowned.AddConfigEntry("session.optimized_model_external_initializers_file_name", kOptimizedData);
  unowned.AddConfigEntry("session.optimized_model_external_initializers_min_size_in_bytes",
                         std::to_string(kLeastExternalBytes).c_str());
  if (with_packing)
    unowned.AddConfigEntry("session.save_external_prepacked_constant_initializers", "1");
}

void Require(bool holds, onnxStatus status, const std::string& message) {
  if (!holds) throw provider::Failure(status, message);
}

onnx::ModelProto ReadModel(const fs::path& path) {
  onnx::ModelProto model;
  std::ifstream file(path, std::ios::binary);
  Require(file && model.ParseFromIstream(&file), ONNXIFI_STATUS_INVALID_MODEL,
          "cannot read the optimized model");
  return model;
}

void WriteModel(const onnx::ModelProto& model, const fs::path& folder) {
  WriteBytes(model.SerializeAsString(), folder / "0");
}

void WriteBytes(std::string_view bytes, const fs::path& file) {
  std::ofstream out(file, std::ios::binary);
  out << bytes;
  Close(out);
}

void ForEachExternal(onnx::ModelProto& model,
                     const std::function<void(onnx::TensorProto&)>& visit) {
  ForEachTensor(model, [&](onnx::TensorProto& tensor) {
    if (IsExternal(tensor)) visit(tensor);
    return absl::OkStatus();
  }).IgnoreError();
}

std::string& Entry(onnx::TensorProto& tensor, std::string_view key) {
  const auto found =
      std::ranges::find(*tensor.mutable_external_data(), key, &onnx::StringStringEntryProto::key);
  Require(found != tensor.mutable_external_data()->end(), ONNXIFI_STATUS_INVALID_MODEL,
          "the optimized model has incomplete external data");
  return *found->mutable_value();
}

bool IsPacking(const onnx::StringStringEntryProto& entry) {
  return entry.key().starts_with("prepacked");
}

void MoveIntoPart(onnx::TensorProto& tensor, const fs::path& elements, const fs::path& packed,
                  const fs::path& part) {
  std::ofstream out(part, std::ios::binary);
  Entry(tensor, "location") = part.filename();
  MoveRange(elements, Entry(tensor, "offset"), Entry(tensor, "length"), out);
  for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
    if (IsPacking(entry)) MovePacking(packed, *entry.mutable_value(), out);
  }
  Close(out);
}

void MoveIntoModel(onnx::TensorProto& tensor, const fs::path& elements) {
  std::ifstream data(elements, std::ios::binary);
  data.seekg(std::stoll(Entry(tensor, "offset")));
  tensor.mutable_raw_data()->resize(std::stoull(Entry(tensor, "length")));
  Read(data, *tensor.mutable_raw_data());
  tensor.clear_data_location();
  tensor.clear_external_data();
}

}  // namespace kerf::ort
