#include "core/onnx/tensors.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

// The typed fields hold narrow elements widened, and those below a byte packed into bytes.
template <typename Field>
std::string LowBytes(const Field& field, size_t width) {
  std::string bytes;
  bytes.reserve(field.size() * width);
  for (const auto& element : field) bytes.append(reinterpret_cast<const char*>(&element), width);
  return bytes;
}

std::string TypedElements(const onnx::TensorProto& proto, DType dtype) {
  const size_t width = std::max(Info(dtype).bits / 8, 1);
  switch (dtype) {
    case DType::kFloat32:
      return LowBytes(proto.float_data(), width);
    case DType::kFloat64:
      return LowBytes(proto.double_data(), width);
    case DType::kInt64:
      return LowBytes(proto.int64_data(), width);
    case DType::kUInt32:
    case DType::kUInt64:
      return LowBytes(proto.uint64_data(), width);
    default:
      return LowBytes(proto.int32_data(), width);
  }
}

}  // namespace

absl::StatusOr<Tensor> ReadTensor(const onnx::TensorProto& proto) {
  const std::optional<DType> dtype = DTypeFromOnnx(proto.data_type());
  if (!dtype) return Unsupported("element type %d is not supported", proto.data_type());
  Tensor tensor{*dtype,
                {proto.dims().begin(), proto.dims().end()},
                proto.has_raw_data() ? proto.raw_data() : TypedElements(proto, *dtype)};
  if (ByteSize(tensor.dtype, tensor.dims) == std::ssize(tensor.bytes)) return tensor;
  return Invalid("tensor %s is %s, but has %d bytes", Quote(proto.name()),
                 Describe(tensor.dtype, tensor.dims), tensor.bytes.size());
}

void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype));
  proto.mutable_dims()->Assign(tensor.dims.begin(), tensor.dims.end());
  proto.set_raw_data(tensor.bytes);
}

std::optional<std::string> DigestMark(const onnx::TensorProto& proto) {
  for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
    if (entry.key() == kDigestKey) return entry.value();
  }
  return std::nullopt;
}

bool IsExternal(const onnx::TensorProto& proto) {
  return proto.data_location() == onnx::TensorProto::EXTERNAL;
}

bool IsConstantOp(const onnx::NodeProto& node) {
  return node.op_type() == "Constant" && (node.domain().empty() || node.domain() == "ai.onnx") &&
         node.input().empty() && node.output_size() == 1 && node.attribute_size() == 1;
}

onnx::TensorProto* ConstantValue(onnx::NodeProto& node) {
  if (!IsConstantOp(node) || node.attribute(0).name() != "value" || !node.attribute(0).has_t()) {
    return nullptr;
  }
  return node.mutable_attribute(0)->mutable_t();
}

// By reflection, so that no place is missed, even one that a later ONNX adds.
absl::Status ForEachTensor(google::protobuf::Message& message,
                           const std::function<absl::Status(onnx::TensorProto&)>& visit) {
  using google::protobuf::FieldDescriptor;
  if (auto* tensor = google::protobuf::DynamicCastMessage<onnx::TensorProto>(&message)) {
    return visit(*tensor);
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) {
      KERF_RETURN_IF_ERROR(ForEachTensor(*reflection.MutableMessage(&message, field), visit));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      KERF_RETURN_IF_ERROR(
          ForEachTensor(*reflection.MutableRepeatedMessage(&message, field, i), visit));
    }
  }
  return absl::OkStatus();
}

absl::Status RefuseExternalData(google::protobuf::Message& message) {
  return ForEachTensor(message, [](const onnx::TensorProto& tensor) {
    if (!IsExternal(tensor) && tensor.external_data().empty()) return absl::OkStatus();
    return Invalid(
        "tensor %s refers to external data, which the service never opens; send its elements or "
        "their digest, as 'kerf transform' does",
        Quote(tensor.name()));
  });
}

}  // namespace kerf
