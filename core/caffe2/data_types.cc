#include "core/caffe2/data_types.h"

#include <array>

#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

constexpr auto kDataTypes = std::to_array<std::pair<DType, int>>({
    {DType::kFloat32, TensorProto::FLOAT},
    {DType::kFloat16, TensorProto::FLOAT16},
    {DType::kFloat64, TensorProto::DOUBLE},
    {DType::kInt8, TensorProto::INT8},
    {DType::kInt16, TensorProto::INT16},
    {DType::kInt32, TensorProto::INT32},
    {DType::kInt64, TensorProto::INT64},
    {DType::kUInt8, TensorProto::UINT8},
    {DType::kUInt16, TensorProto::UINT16},
    {DType::kBool, TensorProto::BOOL},
});

}  // namespace

void DescribeTensor(const std::string& name, const TensorType& type, TensorProto& out) {
  out.set_name(name);
  out.set_data_type(static_cast<TensorProto::DataType>(ToDataType(type.dtype).value_or(0)));
  for (const int64_t bound : type.Bounds()) out.add_dims(bound);
}

std::optional<int> ToDataType(DType dtype) {
  for (const auto& [ours, theirs] : kDataTypes) {
    if (ours == dtype) return theirs;
  }
  return std::nullopt;
}

std::optional<DType> FromDataType(int64_t data_type) {
  for (const auto& [ours, theirs] : kDataTypes) {
    if (theirs == data_type) return ours;
  }
  return std::nullopt;
}

std::optional<DType> FromDataTypeName(std::string_view name) {
  TensorProto::DataType data_type{};
  return TensorProto::DataType_Parse(name, &data_type) ? FromDataType(data_type) : std::nullopt;
}

}  // namespace kerf::caffe2
