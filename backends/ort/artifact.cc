#include "backends/ort/artifact.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/provider/provider.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

constexpr std::streamoff kAlignment = 4096;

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

// ONNX Runtime writes a subgraph's initializers twice, first as it holds them and then as it saved
// them.
void DropRepeatedInitializers(onnx::GraphProto& graph) {
  std::map<std::string, int> repeats;
  for (const onnx::TensorProto& tensor : graph.initializer()) ++repeats[tensor.name()];
  for (onnx::TensorProto& tensor : std::exchange(*graph.mutable_initializer(), {})) {
    if (--repeats[tensor.name()] == 0) *graph.add_initializer() = std::move(tensor);
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::GraphProto* subgraph : SubgraphsOf(node)) DropRepeatedInitializers(*subgraph);
  }
}

void ForgetNames(onnx::GraphProto& graph) {
  for (auto* infos : {graph.mutable_value_info(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& info : *infos) {
      if (!info.type().tensor_type().has_shape()) continue;
      for (auto& dim : *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
        dim.clear_dim_param();
    }
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::GraphProto* subgraph : SubgraphsOf(node)) ForgetNames(*subgraph);
  }
}

// The optimizer needs dimensions' names for its fusions. But a session gives one tensor another's
// buffer if their names agree, and then fails on inputs that share a name and differ.
void NameDimensionsApart(onnx::GraphProto& graph) {
  NamePool names;
  bool shared = false;
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      if (!dim.has_dim_param()) continue;
      const std::string own = names.Take(dim.dim_param());
      shared |= own != dim.dim_param();
      dim.set_dim_param(own);
    }
  }
  if (shared) ForgetNames(graph);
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
  DropRepeatedInitializers(*model.mutable_graph());
  NameDimensionsApart(*model.mutable_graph());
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

std::string ModelWithoutPacking(const fs::path& folder, const std::set<std::string>& op_types) {
  return WithoutPacking(folder, op_types, [](onnx::TensorProto& /*tensor*/) {}).SerializeAsString();
}

void DropPacking(const fs::path& folder, const std::set<std::string>& op_types) {
  const auto truncate = [&](onnx::TensorProto& tensor) {
    fs::resize_file(folder / Entry(tensor, "location"), std::stoull(Entry(tensor, "length")));
  };
  WriteModel(WithoutPacking(folder, op_types, truncate), folder);
}

std::string ModelOfArtifact(const fs::path& folder, std::span<const char* const> files) {
  Require(!files.empty(), ONNXIFI_STATUS_INVALID_MODEL, "the artifact has no files");
  onnx::ModelProto model = ReadModel(folder / files[0]);
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    std::string& location = Entry(tensor, "location");
    const size_t index = std::stoul(location);
    Require(index < files.size(), ONNXIFI_STATUS_INVALID_MODEL, "the artifact lacks a file");
    location = files[index];
  });
  return model.SerializeAsString();
}

}  // namespace kerf::ort
