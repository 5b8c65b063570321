#include "client/cli/link/thin.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/onnx_op.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/held_attributes.h"
#include "core/onnx/marks.h"
#include "core/onnx/model.h"
#include "core/onnx/scopes.h"
#include "core/passes/lower.h"
#include "core/payload.h"
#include "core/precision/lower.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

using ReadWeight = std::function<absl::StatusOr<std::string>(const Digest&)>;

bool IsOnnxifi(const onnx::NodeProto& node) {
  return node.domain() == onnx_op::kDomain && node.op_type() == onnx_op::kType;
}

// Empty if it has none.
const onnx::AttributeProto& AttributeOf(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? onnx::AttributeProto::default_instance() : *found;
}

absl::StatusOr<Payload> PartitionOf(const onnx::NodeProto& node, const ReadWeight& read) {
  KERF_ASSIGN_OR_RETURN(Payload payload,
                        Payload::Parse(AttributeOf(node, onnx_op::kPayload).t().raw_data()));
  Graph& graph = payload.graph;
  const auto is_held = [&](ValueId id) { return payload.held.contains(graph.value(id).name); };
  if (!graph.is_onnx() || !std::ranges::all_of(graph.weights(), is_held) ||
      std::ssize(graph.inputs()) != node.input_size() ||
      std::ssize(graph.outputs()) != node.output_size())
    return Invalid("the Onnxifi op %s does not fit its payload", Quote(node.name()));
  if (payload.format < Payload::kFormatWithHeldAttributes) return payload;
  const std::vector<int> reads = CountReads(graph);
  std::vector<std::string> contents;
  for (const ValueId id : graph.weights()) {
    KERF_ASSIGN_OR_RETURN(contents.emplace_back(),
                          reads[id] > 0 ? "" : read(payload.held.at(graph.value(id).name)));
  }
  std::vector<std::string_view> views(contents.begin(), contents.end());
  KERF_RETURN_IF_ERROR(RestoreAttributes(graph, views));
  return payload;
}

absl::Status Inline(Payload payload, const onnx::NodeProto& call, NamePool& names,
                    onnx::ModelProto& model) {
  Graph& graph = payload.graph;
  std::map<std::string, Digest> weights;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    Value& value = graph.value(id);
    const std::string name = names.Take(absl::StrCat(call.name(), "/", value.name));
    if (value.role == Value::Role::kWeight) weights.emplace(name, payload.held.at(value.name));
    value.name = name;
  }
  for (int i = 0; i < call.input_size(); ++i) graph.value(graph.inputs()[i]).name = call.input(i);
  for (NodeId id = 0; id < graph.node_count(); ++id) graph.node(id).name.clear();
  onnx::ModelProto partition;
  if (!partition.ParseFromString(WriteOnnx(graph))) return Invalid("it is nested too deep");
  MarkInputs(weights, *partition.mutable_graph());
  onnx::GraphProto& whole = *model.mutable_graph();
  whole.mutable_initializer()->MergeFrom(partition.graph().initializer());
  whole.mutable_node()->MergeFrom(partition.graph().node());
  for (int i = 0; i < call.output_size(); ++i) {
    onnx::NodeProto& copy = *whole.add_node();
    copy.set_op_type("Identity");
    copy.add_input(partition.graph().output(i).name());
    copy.add_output(call.output(i));
  }
  // A partition may have an older opset than its model, but only with ops that are the same in
  // both.
  for (const onnx::OperatorSetIdProto& opset : partition.opset_import()) {
    if (std::ranges::count(model.opset_import(), opset.domain(),
                           &onnx::OperatorSetIdProto::domain) == 0)
      *model.add_opset_import() = opset;
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<std::string> ThinModelId(const onnx::ModelProto& model) {
  const auto call = std::ranges::find_if(model.graph().node(), IsOnnxifi);
  if (call == model.graph().node().end()) return std::nullopt;
  const std::string& id = AttributeOf(*call, "model_id").s();
  return IsValidName(id) ? id : "";
}

absl::Status InlinePartitions(onnx::ModelProto& thin, const ReadWeight& read) {
  NoteTuning("", thin);  // The partitions come back in float32.
  NamePool names = NamesIn(thin.graph());
  for (onnx::NodeProto& node : std::exchange(*thin.mutable_graph()->mutable_node(), {})) {
    if (!IsOnnxifi(node)) {
      *thin.mutable_graph()->add_node() = std::move(node);
      continue;
    }
    KERF_ASSIGN_OR_RETURN(Payload payload, PartitionOf(node, read));
    KERF_RETURN_IF_ERROR(Inline(std::move(payload), node, names, thin));
  }
  google::protobuf::erase_if(*thin.mutable_opset_import(),
                             [](const auto& opset) { return opset.domain() == onnx_op::kDomain; });
  return absl::OkStatus();
}

}  // namespace kerf::cli
