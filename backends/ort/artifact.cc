#include "backends/ort/artifact.h"

#include <algorithm>
#include <map>

#include "backends/ort/saved_data.h"
#include "backends/ort/saved_model.h"
#include "core/onnx/scopes.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUnoptimizedKey = "kerf.unoptimized";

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

}  // namespace

void SplitIntoArtifact(const fs::path& folder) {
  onnx::ModelProto model = ReadModel(folder / kOptimizedModel);
  MendSavedGraph(*model.mutable_graph());
  NameDimensionsApart(*model.mutable_graph());
  const fs::path data = folder / kOptimizedData;
  int count = 0;
  ForEachExternal(model, [&](onnx::TensorProto& tensor) {
    MoveIntoPart(tensor, data, data, folder / std::to_string(++count));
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
    WriteBytes(contents.at(tensor.name()),
               folder / (Entry(tensor, "location") = std::to_string(++count)));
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
