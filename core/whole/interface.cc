#include "core/whole/interface.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/string_ops.h"
#include "base/text.h"
#include "core/onnx/import.h"
#include "core/onnx/tensors.h"
#include "core/onnx/types.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

Dim AnySize(const std::string& /*name*/) { return Dim::Unknown(); }

bool HoldsStrings(const Value& value) {
  static const std::string kStrings = [] {
    onnx::TypeProto type;
    type.mutable_tensor_type()->set_elem_type(onnx::TensorProto::STRING);
    return ReadType(type, AnySize).opaque;
  }();
  return value.opaque_type == kStrings;
}

std::vector<int64_t> SizesOf(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) sizes.push_back(dim.is_constant() ? dim.bound() : -1);
  return sizes;
}

ModelTensor TensorOf(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  ModelTensor tensor{.value = id, .name = value.name};
  if (value.type) tensor.datatype = Info(value.type->dtype).inference_name;
  if (value.type && value.type->ranked) tensor.dims = SizesOf(value.type->dims);
  if (HoldsStrings(value)) tensor.datatype = string_ops::kDatatype;
  if (!tensor.datatype.empty() || !value.has_type()) return tensor;
  tensor.obstacle = absl::StrCat(
      value.producer == kNoNode ? "" : Describe(graph.node(value.producer)) + ": ",
      Quote(value.name), " is ", value.type ? Info(value.type->dtype).name : value.opaque_type,
      ", which a run cannot carry");
  return tensor;
}

absl::StatusOr<ModelTensor::Default> DefaultOf(const onnx::TensorProto& initializer) {
  ModelTensor::Default fallback{.dims = {initializer.dims().begin(), initializer.dims().end()}};
  if (const std::optional<std::string> mark = DigestMark(initializer)) {
    fallback.digest = Digest::Parse(*mark);
    if (!fallback.digest) return Invalid("initializer %s has no digest", Quote(initializer.name()));
  } else if (initializer.data_type() == onnx::TensorProto::STRING) {
    for (const std::string& element : initializer.string_data())
      string_ops::Append(element, fallback.bytes);
  } else {
    KERF_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(initializer));
    fallback.bytes = std::move(tensor.bytes);
  }
  return fallback;
}

template <typename Named>
absl::flat_hash_map<std::string_view, const Named*> ByName(
    const google::protobuf::RepeatedPtrField<Named>& all) {
  absl::flat_hash_map<std::string_view, const Named*> by_name;
  for (const Named& each : all) by_name[each.name()] = &each;
  return by_name;
}

// The graph has no shapes for strings, nor for all that a model declares one for.
void Declare(const onnx::ValueInfoProto* info, ModelTensor& tensor) {
  if (info == nullptr || tensor.dims) return;
  if (const std::optional<Shape> dims = ReadType(info->type(), AnySize).dims)
    tensor.dims = SizesOf(*dims);
}

}  // namespace

bool ModelTensor::is_strings() const { return datatype == string_ops::kDatatype; }

ModelInterface InterfaceOf(const Graph& graph) {
  ModelInterface interface;
  for (const ValueId id : graph.inputs()) interface.inputs.push_back(TensorOf(graph, id));
  absl::flat_hash_set<ValueId> listed;
  for (const ValueId id : graph.outputs()) {
    if (listed.insert(id).second) interface.outputs.push_back(TensorOf(graph, id));
  }
  return interface;
}

absl::StatusOr<ModelInterface> InterfaceOf(const Graph& graph, std::string_view model,
                                           bool freezes_initializers) {
  onnx::ModelProto parsed;
  if (!parsed.ParseFromString(model)) return Invalid("not an ONNX model");
  auto inputs = ByName(parsed.graph().input());
  auto outputs = ByName(parsed.graph().output());
  auto initializers = ByName(parsed.graph().initializer());
  const bool can_override = parsed.ir_version() >= kFirstIrWithOverrides && !freezes_initializers;
  ModelInterface interface = InterfaceOf(graph);
  for (ModelTensor& input : interface.inputs) {
    const onnx::ValueInfoProto* declared = inputs[input.name];
    Declare(declared, input);
    if (const onnx::TensorProto* initializer = initializers[input.name]) {
      KERF_ASSIGN_OR_RETURN(input.fallback, DefaultOf(*initializer));
      input.is_hidden = declared == nullptr || !can_override;
    } else if (declared == nullptr) {
      input.is_hidden = true;
      input.obstacle = absl::StrCat("initializer ", Quote(input.name), " is sparse");
    }
  }
  for (ModelTensor& output : interface.outputs) Declare(outputs[output.name], output);
  return interface;
}

}  // namespace kerf
