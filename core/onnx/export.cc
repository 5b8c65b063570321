#include "core/onnx/export.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/name_pool.h"
#include "base/onnx_op.h"
#include "base/status.h"
#include "core/onnx/model.h"
#include "core/onnx/tensors.h"
#include "core/onnx/types.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

using Names = absl::flat_hash_set<std::string_view>;

// The values that the thin model has.
Names NamesOnHost(const Graph& graph, const Plan& plan) {
  Names names;
  const auto add = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      if (id != kNoValue) names.insert(graph.value(id).name);
    }
  };
  add(graph.inputs());
  add(graph.outputs());
  for (const Step& step : plan.steps) {
    add(step.partition ? plan.partitions[step.index].lowered.inputs
                       : graph.node(step.index).inputs);
    add(step.partition ? plan.partitions[step.index].lowered.outputs
                       : graph.node(step.index).outputs);
  }
  return names;
}

void DropOffloaded(onnx::GraphProto& proto, const Names& kept) {
  using google::protobuf::erase_if;
  const auto gone = [&](const auto& named) { return !kept.contains(named.name()); };
  erase_if(*proto.mutable_initializer(), gone);
  erase_if(*proto.mutable_input(), gone);
  erase_if(*proto.mutable_value_info(), gone);
  erase_if(*proto.mutable_quantization_annotation(),
           [&](const auto& note) { return !kept.contains(note.tensor_name()); });
}

void WriteOnnxifiNode(const Graph& graph, const Partition& partition, onnx::NodeProto& node) {
  node.set_domain(onnx_op::kDomain);
  node.set_op_type(onnx_op::kType);
  for (const ValueId id : partition.lowered.inputs) node.add_input(graph.value(id).name);
  for (const ValueId id : partition.lowered.outputs) node.add_output(graph.value(id).name);
  WriteAttr("model_id", partition.model_id, *node.add_attribute());
  WriteAttr("net_pos", partition.net_pos, *node.add_attribute());
  WriteAttr("backend_id", int64_t{partition.backend}, *node.add_attribute());
  // As a tensor, since ONNX's tools take a string attribute for UTF-8.
  WriteAttr(onnx_op::kPayload,
            Tensor{DType::kUInt8, {std::ssize(partition.payload)}, partition.payload},
            *node.add_attribute());
}

// ONNX Runtime needs each output's element type. It would take any size as exact, so none is given.
void DeclareOutputs(const Graph& graph, const Plan& plan, onnx::GraphProto& proto) {
  absl::flat_hash_map<std::string_view, onnx::ValueInfoProto*> declared;
  for (auto* infos : {proto.mutable_value_info(), proto.mutable_output()}) {
    for (onnx::ValueInfoProto& info : *infos) declared[info.name()] = &info;
  }
  for (const Partition& partition : plan.partitions) {
    for (const ValueId id : partition.lowered.outputs) {
      onnx::ValueInfoProto* info = declared[graph.value(id).name];
      if (info == nullptr) (info = proto.add_value_info())->set_name(graph.value(id).name);
      info->mutable_type()->mutable_tensor_type()->set_elem_type(
          static_cast<int>(graph.type(id).dtype));
    }
  }
}

}  // namespace

absl::Status CheckCrossesOnnxEdge(const Value& value) {
  if (value.role == Value::Role::kWeight) return absl::OkStatus();  // The service holds those.
  if (!value.type) return Unsupported("it is %s, not a tensor of numbers", value.opaque_type);
  const DTypeInfo& dtype = Info(value.type->dtype);
  if (dtype.inference_name.empty()) return Unsupported("a run cannot carry %s", dtype.name);
  return absl::OkStatus();
}

void MakeThin(onnx::ModelProto& model, const Graph& graph, std::span<const int> node_protos,
              const Plan& plan) {
  onnx::GraphProto& proto = *model.mutable_graph();
  const Names kept = NamesOnHost(graph, plan);
  DropOffloaded(proto, kept);
  auto source = std::exchange(*proto.mutable_node(), {});
  const absl::flat_hash_set<int> imported(node_protos.begin(), node_protos.end());
  NamePool node_names;
  for (int i = 0; i < source.size(); ++i) {
    node_names.Reserve(source[i].name());
    // The rest are the Constant ops that became weights.
    if (!imported.contains(i) && kept.contains(source[i].output(0)))
      *proto.add_node() = std::move(source[i]);
  }
  for (const Step& step : plan.steps) {
    onnx::NodeProto& node = *proto.add_node();
    if (step.partition) {
      WriteOnnxifiNode(graph, plan.partitions[step.index], node);
      node.set_name(node_names.Take(absl::StrCat("kerf_partition_", step.index)));
    } else {
      node = std::move(source[node_protos[step.index]]);
    }
  }
  DeclareOutputs(graph, plan, proto);
  if (!plan.partitions.empty() && !graph.opsets().contains(onnx_op::kDomain)) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(onnx_op::kDomain);
    opset.set_version(onnx_op::kVersion);
  }
}

}  // namespace kerf
