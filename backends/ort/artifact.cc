#include "backends/ort/artifact.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/ort/saved_model.h"
#include "backends/provider/provider.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

constexpr std::streamoff kAlignment = 4096;
constexpr std::string_view kUnoptimizedKey = "kerf.unoptimized";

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

// Appends a range of `data` to `out`, and sets `offset` to where it now starts.
void MoveRange(std::ifstream& data, std::string& offset, const std::string& length,
               std::ofstream& out) {
  data.seekg(std::stoll(offset));
  out << std::string((kAlignment - (out.tellp() % kAlignment)) % kAlignment, '\0');
  offset = std::to_string(out.tellp());
  std::string piece;
  for (int64_t left = std::stoll(length); left > 0; left -= std::ssize(piece)) {
    piece.resize(std::min<int64_t>(left, 1 << 20));
    Require(data.read(piece.data(), std::ssize(piece)).good(), ONNXIFI_STATUS_NO_DEVICE_RESOURCES,
            "the optimized weights are cut short; is the disk full?");
    out << piece;
  }
}

// `list` is "key|offset;length;checksum|offset;length;checksum...".
void MovePrepacked(std::ifstream& data, std::string& list, std::ofstream& out) {
  std::vector<std::string> blobs = absl::StrSplit(list, '|');
  for (std::string& blob : std::span(blobs).subspan(1)) {
    std::vector<std::string> fields = absl::StrSplit(blob, ';');
    MoveRange(data, fields.at(0), fields.at(1), out);
    blob = absl::StrJoin(fields, ";");
  }
  list = absl::StrJoin(blobs, "|");
}

bool IsPacking(const onnx::StringStringEntryProto& entry) {
  return entry.key().starts_with("prepacked");
}

using Readers = std::map<std::string, std::set<std::string>>;  // Op types, by what they read.

void NoteReaders(const onnx::GraphProto& graph, Readers& readers) {
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& name : node.input()) readers[name].insert(node.op_type());
    for (const onnx::GraphProto* subgraph : SubgraphsOf(node)) NoteReaders(*subgraph, readers);
  }
}

// Calls `visit` with each weight that has a packed form, and the types of the ops that read it.
void ForEachPacked(
    onnx::ModelProto& model,
    const std::function<void(onnx::TensorProto&, const std::set<std::string>&)>& visit) {
  Readers readers;
  NoteReaders(model.graph(), readers);
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    if (std::ranges::any_of(tensor.external_data(), IsPacking))
      visit(tensor, readers[tensor.name()]);
  });
}

// Calls `unpacked` with each weight whose packed form it has taken out.
onnx::ModelProto WithoutPacking(const fs::path& folder, const std::set<std::string>& op_types,
                                const std::function<void(onnx::TensorProto&)>& unpacked) {
  onnx::ModelProto model = ReadModel(folder / "0");
  ForEachPacked(model, [&](onnx::TensorProto& tensor, const std::set<std::string>& readers) {
    if (std::ranges::find_first_of(readers, op_types) == readers.end()) return;
    google::protobuf::erase_if(*tensor.mutable_external_data(), IsPacking);
    unpacked(tensor);
  });
  return model;
}

void Close(std::ofstream& out) {
  out.close();
  Require(out.good(), ONNXIFI_STATUS_NO_DEVICE_RESOURCES,
          "cannot write the compiled graph; is the disk full?");
}

void WriteModel(const onnx::ModelProto& model, const fs::path& folder) {
  std::ofstream out(folder / "0", std::ios::binary);
  out << model.SerializeAsString();
  Close(out);
}

}  // namespace

void SplitIntoArtifact(const fs::path& folder) {
  onnx::ModelProto model = ReadModel(folder / kOptimizedModel);
  MendSavedGraph(*model.mutable_graph());
  std::ifstream data(folder / kOptimizedData, std::ios::binary);
  int count = 0;
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    std::ofstream out(folder / (Entry(tensor, "location") = std::to_string(++count)),
                      std::ios::binary);
    MoveRange(data, Entry(tensor, "offset"), Entry(tensor, "length"), out);
    for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
      if (IsPacking(entry)) MovePrepacked(data, *entry.mutable_value(), out);
    }
    Close(out);
  });
  WriteModel(model, folder);
  fs::remove(folder / kOptimizedModel);
  fs::remove(folder / kOptimizedData);
}

std::set<std::string> PackingOpTypes(const fs::path& folder) {
  onnx::ModelProto model = ReadModel(folder / "0");
  std::set<std::string> types;
  ForEachPacked(model, [&](onnx::TensorProto& /*tensor*/, const std::set<std::string>& readers) {
    types.insert(readers.begin(), readers.end());
  });
  return types;
}

onnx::ModelProto ModelWithoutPacking(const fs::path& folder,
                                     const std::set<std::string>& op_types) {
  return WithoutPacking(folder, op_types, [](onnx::TensorProto& /*tensor*/) {});
}

void DropPacking(const fs::path& folder, const std::set<std::string>& op_types) {
  const auto truncate = [&](onnx::TensorProto& tensor) {
    fs::resize_file(folder / Entry(tensor, "location"), std::stoull(Entry(tensor, "length")));
  };
  WriteModel(WithoutPacking(folder, op_types, truncate), folder);
}

void WriteUnoptimized(onnx::ModelProto model, std::span<const TensorView> weights,
                      const fs::path& folder) {
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) fs::remove(file);
  std::map<std::string_view, std::string_view> contents;
  for (const TensorView& weight : weights) contents[weight.name] = weight.bytes;
  int count = 0;
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    std::ofstream out(folder / (Entry(tensor, "location") = std::to_string(++count)),
                      std::ios::binary);
    out << contents.at(tensor.name());
    Close(out);
  });
  NameDimensionsApart(*model.mutable_graph());
  model.add_metadata_props()->set_key(kUnoptimizedKey);
  WriteModel(model, folder);
}

bool IsUnoptimized(const onnx::ModelProto& model) {
  return std::ranges::count(model.metadata_props(), kUnoptimizedKey,
                            &onnx::StringStringEntryProto::key) > 0;
}

onnx::ModelProto ModelOfArtifact(const fs::path& folder, std::span<const char* const> files) {
  Require(!files.empty(), ONNXIFI_STATUS_INVALID_MODEL, "the artifact has no files");
  onnx::ModelProto model = ReadModel(folder / files[0]);
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    std::string& location = Entry(tensor, "location");
    const size_t index = std::stoul(location);
    Require(index < files.size(), ONNXIFI_STATUS_INVALID_MODEL, "the artifact lacks a file");
    location = files[index];
  });
  return model;
}

}  // namespace kerf::ort
