#include "core/onnx/graph_reader.h"

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/ops/placement.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "core/onnx/types.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

std::string DomainNamed(const std::string& name) { return name == "ai.onnx" ? "" : name; }

onnx::NodeProto ConstantOp(const std::string& output, const std::string& attribute,
                           onnx::AttributeProto::AttributeType type) {
  onnx::NodeProto node;
  node.set_op_type("Constant");
  node.add_output(output);
  node.add_attribute()->set_name(attribute);
  node.mutable_attribute(0)->set_type(type);
  return node;
}

std::vector<onnx::NodeProto> InitializersAsOps(const onnx::GraphProto& graph) {
  std::vector<onnx::NodeProto> nodes;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    nodes.push_back(ConstantOp(tensor.name(), "value", onnx::AttributeProto::TENSOR));
    *nodes.back().mutable_attribute(0)->mutable_t() = tensor;
  }
  for (const onnx::SparseTensorProto& tensor : graph.sparse_initializer()) {
    nodes.push_back(
        ConstantOp(tensor.values().name(), "sparse_value", onnx::AttributeProto::SPARSE_TENSOR));
    *nodes.back().mutable_attribute(0)->mutable_sparse_tensor() = tensor;
  }
  return nodes;
}

// A loop that never runs returns tensors of the shapes that its body declares, so those are kept.
void Declare(const onnx::ValueInfoProto& info, Value& value) {
  ReadType(info.type(), [](const std::string& /*name*/) { return Dim::Unknown(); }).AssignTo(value);
}

}  // namespace

absl::StatusOr<Attr> ReadAttr(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  switch (proto.type()) {
    case Proto::INT:
      return proto.i();
    case Proto::FLOAT:
      return proto.f();
    case Proto::STRING:
      return proto.s();
    case Proto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case Proto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case Proto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    default:
      if (proto.type() == Proto::TENSOR && DTypeFromOnnx(proto.t().data_type()))
        return ReadTensor(proto.t());
      return OpaqueAttr{proto.SerializeAsString()};
  }
}

absl::Status ParseOnnx(std::string_view bytes, onnx::ModelProto& model) {
  if (!model.ParseFromString(bytes) || !model.has_graph()) return Invalid("not an ONNX model");
  if (model.opset_import().empty()) return Invalid("the ONNX model imports no opset");
  return RefuseExternalData(model);
}

absl::StatusOr<std::optional<Tensor>> ReadConstantOp(const onnx::NodeProto& node) {
  if (!IsConstantOp(node)) return std::nullopt;
  KERF_ASSIGN_OR_RETURN(Attr attr, ReadAttr(node.attribute(0)));
  if (auto* tensor = std::get_if<Tensor>(&attr)) return std::move(*tensor);
  if (const auto* one = std::get_if<int64_t>(&attr))
    return Tensor::Of(DType::kInt64, {}, std::vector{*one});
  if (const auto* one = std::get_if<float>(&attr))
    return Tensor::Of(DType::kFloat32, {}, std::vector{*one});
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attr)) {
    return Tensor::Of(DType::kInt64, {std::ssize(*list)}, *list);
  }
  if (const auto* list = std::get_if<std::vector<float>>(&attr)) {
    return Tensor::Of(DType::kFloat32, {std::ssize(*list)}, *list);
  }
  return std::nullopt;
}

GraphReader::GraphReader(Graph& graph, const onnx::ModelProto& model) : GraphReader(graph, graph) {
  for (const auto& opset : model.opset_import())
    graph.SetOpset(DomainNamed(opset.domain()), opset.version());
}

absl::Status GraphReader::Define(ValueId id) {
  const std::string& name = graph_.value(id).name;
  if (!IsValidName(name)) return Invalid("%s is not a valid name", Quote(name));
  if (!values_.try_emplace(name, id).second) return Invalid("%s is defined twice", Quote(name));
  return absl::OkStatus();
}

absl::StatusOr<ValueId> GraphReader::Find(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return Invalid("%s is read, but nothing defines it", Quote(name));
  return found->second;
}

absl::Status GraphReader::AddNode(const onnx::NodeProto& proto, int position) {
  Node node{.domain = DomainNamed(proto.domain()),
            .op = proto.op_type(),
            .position = position,
            .name = proto.name()};
  const auto read = [&]() -> absl::Status {
    for (const std::string& name : proto.input()) {
      KERF_ASSIGN_OR_RETURN(node.inputs.emplace_back(), name.empty() ? kNoValue : Find(name));
    }
    return ReadAttributes(proto, node);
  };
  if (const absl::Status status = read(); !status.ok()) return Within(Describe(node), status);
  node.pinned = onnx_ops::WhyPinned(graph_, node, top_.opsets());
  const Node& added =
      graph_.AddNode(std::move(node), {proto.output().begin(), proto.output().end()});
  for (const ValueId id : added.outputs) {
    if (graph_.value(id).name.empty()) {
      graph_.value(id).role = Value::Role::kOmitted;
    } else {
      KERF_RETURN_IF_ERROR(Define(id));
    }
  }
  return absl::OkStatus();
}

absl::Status GraphReader::ReadAttributes(const onnx::NodeProto& proto, Node& node) const {
  KERF_ASSIGN_OR_RETURN(std::optional<Tensor> constant, ReadConstantOp(proto));
  if (constant) {
    node.attrs["value"] = *std::move(constant);
    return absl::OkStatus();
  }
  const std::vector<std::string> captured = CapturedNames(proto);
  node.captures = static_cast<int>(captured.size());
  for (const std::string& name : captured) {
    KERF_ASSIGN_OR_RETURN(node.inputs.emplace_back(), Find(name));
  }
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
    if (!attribute.has_g()) {
      KERF_ASSIGN_OR_RETURN(node.attrs[attribute.name()], ReadAttr(attribute));
      continue;
    }
    auto body = std::make_shared<Graph>();
    KERF_RETURN_IF_ERROR(GraphReader(*body, top_).ReadBody(attribute.g(), captured));
    node.bodies[attribute.name()] = std::move(body);
  }
  return absl::OkStatus();
}

absl::Status GraphReader::ReadBody(const onnx::GraphProto& proto,
                                   const std::vector<std::string>& captured) {
  const std::vector<onnx::NodeProto> constants = InitializersAsOps(proto);
  absl::flat_hash_set<std::string_view> local;
  for (const onnx::NodeProto& node : constants) local.insert(node.output(0));
  for (const onnx::ValueInfoProto& input : proto.input()) {
    if (local.contains(input.name())) continue;  // Old models list their initializers here too.
    const ValueId id = graph_.AddInput(input.name());
    Declare(input, graph_.value(id));
    KERF_RETURN_IF_ERROR(Define(id));
  }
  for (const onnx::NodeProto& node : proto.node())
    local.insert(node.output().begin(), node.output().end());
  for (const std::string& name : captured) {
    // One branch may define for itself a name that the other captures.
    const ValueId id = graph_.AddInput(name);
    if (!local.contains(name)) values_.try_emplace(name, id);
  }
  for (const onnx::NodeProto& node : constants) KERF_RETURN_IF_ERROR(AddNode(node));
  for (const onnx::NodeProto& node : proto.node()) KERF_RETURN_IF_ERROR(AddNode(node));
  for (const onnx::ValueInfoProto& output : proto.output()) {
    KERF_ASSIGN_OR_RETURN(const ValueId id, Find(output.name()));
    if (graph_.value(id).producer != kNoNode) Declare(output, graph_.value(id));
    graph_.AddOutput(id);
  }
  return absl::OkStatus();
}

}  // namespace kerf
