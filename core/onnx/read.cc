#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ir/verify.h"
#include "core/onnx/model.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

using Metadata = std::map<std::string, std::string>;

absl::StatusOr<DType> ReadDType(int code) {
  if (const std::optional<DType> dtype = DTypeFromOnnx(code)) return *dtype;
  return Unsupported("element type %d is not supported", code);
}

absl::StatusOr<TensorType> ReadType(const onnx::ValueInfoProto& info, const SymbolBounds& bounds) {
  const onnx::TypeProto::Tensor& proto = info.type().tensor_type();
  if (!proto.has_shape()) return Invalid("%s is not a tensor with a shape", Quote(info.name()));
  TensorType type;
  KERF_ASSIGN_OR_RETURN(type.dtype, ReadDType(proto.elem_type()));
  for (const auto& dim : proto.shape().dim()) {
    const std::optional<Dim> size =
        dim.has_dim_value() ? Dim(dim.dim_value()) : ParseDim(dim.dim_param(), bounds);
    if (!size) {
      return Invalid("dimension %s of %s has no bound", Quote(dim.dim_param()), Quote(info.name()));
    }
    type.dims.push_back(*size);
  }
  return type;
}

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
    case Proto::TENSOR: {
      const onnx::TensorProto& tensor = proto.t();
      if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
        return Invalid("attribute %s refers to external data", Quote(proto.name()));
      }
      KERF_ASSIGN_OR_RETURN(const DType dtype, ReadDType(tensor.data_type()));
      return Tensor{dtype, {tensor.dims().begin(), tensor.dims().end()}, tensor.raw_data()};
    }
    default:
      return Unsupported("attribute %s has a type that is not supported", Quote(proto.name()));
  }
}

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

class GraphReader {
 public:
  GraphReader(Graph& graph, const Metadata& metadata, SymbolBounds bounds)
      : graph_(graph), metadata_(metadata), bounds_(std::move(bounds)) {}

  absl::Status Read(const onnx::GraphProto& proto) {
    for (const onnx::ValueInfoProto& info : proto.input()) {
      KERF_ASSIGN_OR_RETURN(const TensorType type, ReadType(info, bounds_));
      const bool is_weight = metadata_.contains(absl::StrCat(kWeightKeyPrefix, info.name()));
      KERF_RETURN_IF_ERROR(Define(is_weight ? graph_.AddWeight(info.name(), type)
                                            : graph_.AddInput(info.name(), type)));
    }
    for (const onnx::NodeProto& node : proto.node()) {
      KERF_RETURN_IF_ERROR(Within(Quote(node.op_type()), ReadNode(node)));
    }
    for (const onnx::ValueInfoProto& info : proto.output()) {
      KERF_ASSIGN_OR_RETURN(const ValueId id, Find(info.name()));
      if (graph_.value(id).type) return Invalid("%s is listed twice", Quote(info.name()));
      KERF_ASSIGN_OR_RETURN(graph_.value(id).type, ReadType(info, bounds_));
      graph_.AddOutput(id);
    }
    return Verify(graph_);
  }

 private:
  absl::Status ReadNode(const onnx::NodeProto& proto) {
    // Some ops of other domains take a path as an attribute.
    if (!proto.domain().empty()) {
      return Unsupported("domain %s is not supported", Quote(proto.domain()));
    }
    Node node{.op = proto.op_type()};
    for (const std::string& name : proto.input()) {
      KERF_ASSIGN_OR_RETURN(node.inputs.emplace_back(), name.empty() ? kNoValue : Find(name));
    }
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      KERF_ASSIGN_OR_RETURN(node.attrs[attribute.name()], ReadAttr(attribute));
    }
    const Node& added =
        graph_.AddNode(std::move(node), {proto.output().begin(), proto.output().end()});
    for (const ValueId id : added.outputs) KERF_RETURN_IF_ERROR(Define(id));
    return absl::OkStatus();
  }

  absl::Status Define(ValueId id) {
    const std::string& name = graph_.value(id).name;
    if (!IsValidName(name)) return Invalid("%s is not a valid name", Quote(name));
    if (!values_.try_emplace(name, id).second) return Invalid("%s is defined twice", Quote(name));
    return absl::OkStatus();
  }

  absl::StatusOr<ValueId> Find(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) return Invalid("%s is not defined before its use", Quote(name));
    return found->second;
  }

  Graph& graph_;
  const Metadata& metadata_;
  SymbolBounds bounds_;
  absl::flat_hash_map<std::string, ValueId> values_;
};

}  // namespace

absl::StatusOr<Graph> ReadOnnx(std::string_view bytes) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes) || !proto.has_graph()) return Invalid("not an ONNX model");
  if (!proto.graph().initializer().empty() || !proto.graph().sparse_initializer().empty() ||
      !proto.functions().empty()) {
    return Unsupported("initializers and functions are not supported");
  }
  Graph graph;
  for (const auto& opset : proto.opset_import()) graph.SetOpset(opset.domain(), opset.version());
  Metadata metadata;
  for (const auto& entry : proto.metadata_props()) metadata[entry.key()] = entry.value();
  KERF_ASSIGN_OR_RETURN(SymbolBounds bounds, ReadBounds(metadata));
  KERF_RETURN_IF_ERROR(GraphReader(graph, metadata, std::move(bounds)).Read(proto.graph()));
  return graph;
}

}  // namespace kerf
