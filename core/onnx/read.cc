#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/scoped_message.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/verify.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/model.h"
#include "core/onnx/types.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

using Metadata = std::map<std::string, std::string>;

absl::StatusOr<SymbolBounds> ReadBounds(const Metadata& metadata) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  SymbolBounds bounds;
  for (const auto& [key, value] : metadata) {
    std::string_view symbol = key;
    if (!absl::ConsumePrefix(&symbol, kBoundKeyPrefix)) continue;
    int64_t bound = 0;
    if (!std::ranges::all_of(symbol, is_plain) || !absl::SimpleAtoi(value, &bound) || bound < 0) {
      return Invalid("%s is not a bound for %s", Quote(value), Quote(symbol));
    }
    bounds.emplace(symbol, bound);
  }
  return bounds;
}

absl::Status Declare(const onnx::ValueInfoProto& info, const SymbolBounds& bounds, Value& value,
                     bool is_port = true) {
  absl::Status status;
  const OnnxType type = ReadType(info.type(), [&](const std::string& name) {
    if (name.empty() && !is_port) return Dim::Unknown();
    const std::optional<Dim> dim = ParseDim(name, bounds);
    if (!dim) status = Invalid("dimension %s of %s has no bound", Quote(name), Quote(info.name()));
    return dim.value_or(0);
  });
  type.AssignTo(value);
  return type.is_known() ? status : Invalid("%s has no type", Quote(info.name()));
}

absl::StatusOr<ValueId> AddInputOrWeight(const std::string& name, const Metadata& metadata,
                                         Graph& graph) {
  const auto note = metadata.find(absl::StrCat(kWeightKeyPrefix, name));
  if (note == metadata.end()) return graph.AddInput(name);
  const std::optional<Precision> precision =
      note->second.empty() ? Precision::kFloat32 : PrecisionNamed(note->second);
  if (!precision) return Unsupported("precision %s is unknown; upgrade kerf", Quote(note->second));
  const ValueId id = graph.AddWeight(name, std::nullopt);
  graph.value(id).precision = *precision;
  return id;
}

}  // namespace

absl::StatusOr<Graph> ReadOnnx(std::string_view bytes) {
  ScopedMessage<onnx::ModelProto> scoped;
  onnx::ModelProto& model = *scoped;
  KERF_RETURN_IF_ERROR(ParseOnnx(bytes, model));
  const onnx::GraphProto& proto = model.graph();
  if (!proto.initializer().empty() || !proto.sparse_initializer().empty() ||
      !model.functions().empty()) {
    return Unsupported("initializers and functions are not supported");
  }
  Metadata metadata;
  for (const auto& entry : model.metadata_props()) metadata[entry.key()] = entry.value();
  KERF_ASSIGN_OR_RETURN(const SymbolBounds bounds, ReadBounds(metadata));
  Graph graph;
  GraphReader reader(graph, model);
  for (const onnx::ValueInfoProto& info : proto.input()) {
    KERF_ASSIGN_OR_RETURN(const ValueId id, AddInputOrWeight(info.name(), metadata, graph));
    KERF_RETURN_IF_ERROR(Declare(info, bounds, graph.value(id)));
    KERF_RETURN_IF_ERROR(reader.Define(id));
  }
  for (const onnx::NodeProto& node : proto.node()) {
    KERF_RETURN_IF_ERROR(reader.AddNode(node));
    const Node& added = graph.nodes().back();
    if (!added.pinned.empty()) return Unsupported("%s: %s", Describe(added), added.pinned);
  }
  for (const onnx::ValueInfoProto& info : proto.output()) {
    KERF_ASSIGN_OR_RETURN(const ValueId id, reader.Find(info.name()));
    if (graph.value(id).has_type()) return Invalid("%s is listed twice", Quote(info.name()));
    KERF_RETURN_IF_ERROR(Declare(info, bounds, graph.value(id)));
    graph.AddOutput(id);
  }
  for (const onnx::ValueInfoProto& info : proto.value_info()) {
    KERF_ASSIGN_OR_RETURN(const ValueId id, reader.Find(info.name()));
    if (graph.value(id).has_type()) continue;
    KERF_RETURN_IF_ERROR(Declare(info, bounds, graph.value(id), /*is_port=*/false));
  }
  KERF_RETURN_IF_ERROR(Verify(graph));
  return graph;
}

}  // namespace kerf
