#include "core/onnx/types.h"

#include "onnx/defs/parser.h"
#include "onnx/defs/printer.h"

namespace kerf {
namespace {

// The tensor that the type is or, through sequences and optionals, holds. Null if there is none.
onnx::TypeProto::Tensor* TensorIn(onnx::TypeProto& type) {
  if (type.has_sequence_type()) return TensorIn(*type.mutable_sequence_type()->mutable_elem_type());
  if (type.has_optional_type()) return TensorIn(*type.mutable_optional_type()->mutable_elem_type());
  return type.has_tensor_type() ? type.mutable_tensor_type() : nullptr;
}

}  // namespace

OnnxType OnnxType::Of(const Value& value) {
  if (!value.type) return {.opaque = value.opaque_type};
  if (!value.type->ranked) return {.dtype = value.type->dtype};
  return {.dtype = value.type->dtype, .dims = value.type->dims};
}

void OnnxType::AssignTo(Value& value) const {
  value.opaque_type = opaque;
  if (dtype) value.type = {*dtype, dims.value_or(Shape()), dims.has_value()};
}

OnnxType ReadType(const onnx::TypeProto& proto, const DimNames& names) {
  OnnxType type;
  onnx::TypeProto bare = proto;
  onnx::TypeProto::Tensor* tensor = TensorIn(bare);
  if (tensor != nullptr && tensor->elem_type() == onnx::TensorProto::UNDEFINED) return type;
  if (tensor != nullptr && tensor->has_shape()) {
    Shape& dims = type.dims.emplace();
    for (const auto& dim : tensor->shape().dim()) {
      // Some exporters write -1 for a size that varies.
      const bool constant = dim.has_dim_value() && dim.dim_value() >= 0;
      dims.push_back(constant ? Dim(dim.dim_value()) : names(dim.dim_param()));
    }
    tensor->clear_shape();
  }
  if (bare.has_tensor_type()) type.dtype = DTypeFromOnnx(bare.tensor_type().elem_type());
  if (!type.dtype) type.opaque = onnx::ProtoToString(bare);
  return type;
}

void WriteType(const OnnxType& type, onnx::TypeProto& proto) {
  if (type.dtype) {
    proto.mutable_tensor_type()->set_elem_type(static_cast<int>(*type.dtype));
  } else if (!onnx::OnnxParser::Parse(proto, type.opaque.c_str()).IsOK()) {
    proto.Clear();
  }
  onnx::TypeProto::Tensor* tensor = TensorIn(proto);
  if (tensor == nullptr || !type.dims) return;
  onnx::TensorShapeProto& shape = *tensor->mutable_shape();
  for (const Dim& dim : *type.dims) {
    onnx::TensorShapeProto::Dimension& out = *shape.add_dim();
    if (dim.is_constant()) {
      out.set_dim_value(dim.bound());
    } else if (!dim.is_unknown()) {
      out.set_dim_param(dim.ToString());
    }
  }
}

}  // namespace kerf
