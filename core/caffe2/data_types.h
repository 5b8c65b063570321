#pragma once

#include <optional>
#include <string_view>

#include "core/ir/tensor.h"

// Between element types and Caffe2's TensorProto::DataType. Nothing if the other side lacks one.
namespace kerf::caffe2 {

class TensorProto;

// Writes the name, the element type and the bounds, as the Onnxifi op's arguments hold them.
void DescribeTensor(const std::string& name, const TensorType& type, TensorProto& out);

std::optional<int> ToDataType(DType dtype);
std::optional<DType> FromDataType(int64_t data_type);
std::optional<DType> FromDataTypeName(std::string_view name);

}  // namespace kerf::caffe2
