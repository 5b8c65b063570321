#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "core/onnx/model.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

constexpr int kIrVersion = 8;

void WriteValueInfo(const Graph& graph, ValueId id, onnx::ValueInfoProto& info) {
  info.set_name(graph.value(id).name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(graph.type(id).dtype));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const Dim& dim : graph.type(id).dims) {
    if (dim.is_constant()) {
      shape.add_dim()->set_dim_value(dim.bound());
    } else {
      shape.add_dim()->set_dim_param(dim.ToString());
    }
  }
}

void WriteAttr(const Attr& attr, onnx::AttributeProto& out) {
  using Proto = onnx::AttributeProto;
  const auto write = absl::Overload{
      [&](int64_t number) {
        out.set_i(number);
        return Proto::INT;
      },
      [&](float number) {
        out.set_f(number);
        return Proto::FLOAT;
      },
      [&](const std::string& text) {
        out.set_s(text);
        return Proto::STRING;
      },
      [&](const std::vector<int64_t>& list) {
        out.mutable_ints()->Assign(list.begin(), list.end());
        return Proto::INTS;
      },
      [&](const std::vector<float>& list) {
        out.mutable_floats()->Assign(list.begin(), list.end());
        return Proto::FLOATS;
      },
      [&](const std::vector<std::string>& list) {
        out.mutable_strings()->Assign(list.begin(), list.end());
        return Proto::STRINGS;
      },
      [&](const Tensor& tensor) {
        out.mutable_t()->set_data_type(static_cast<int>(tensor.dtype));
        out.mutable_t()->mutable_dims()->Assign(tensor.dims.begin(), tensor.dims.end());
        out.mutable_t()->set_raw_data(tensor.bytes);
        return Proto::TENSOR;
      },
  };
  out.set_type(std::visit(write, attr));
}

void WriteNode(const Graph& graph, const Node& node, onnx::NodeProto& out) {
  out.set_op_type(node.op);
  if (!node.domain.empty()) out.set_domain(node.domain);
  for (const ValueId id : node.inputs) out.add_input(id == kNoValue ? "" : graph.value(id).name);
  for (const ValueId id : node.outputs) out.add_output(graph.value(id).name);
  for (const auto& [name, attr] : node.attrs) {
    onnx::AttributeProto& attribute = *out.add_attribute();
    attribute.set_name(name);
    WriteAttr(attr, attribute);
  }
}

}  // namespace

std::string WriteOnnx(const Graph& graph) {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("kerf");
  for (const auto& [domain, version] : graph.opsets()) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  onnx::GraphProto& out = *model.mutable_graph();
  out.set_name("partition");
  for (const ValueId id : graph.inputs()) WriteValueInfo(graph, id, *out.add_input());
  for (const ValueId id : graph.weights()) WriteValueInfo(graph, id, *out.add_input());
  for (const Node& node : graph.nodes()) WriteNode(graph, node, *out.add_node());
  for (const ValueId id : graph.outputs()) WriteValueInfo(graph, id, *out.add_output());

  std::map<std::string, std::string> metadata;
  for (const ValueId id : graph.weights()) {
    metadata.try_emplace(absl::StrCat(kWeightKeyPrefix, graph.value(id).name));
  }
  for (const auto& [symbol, bound] : graph.Symbols()) {
    metadata[absl::StrCat(kBoundKeyPrefix, symbol)] = absl::StrCat(bound);
  }
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

}  // namespace kerf
