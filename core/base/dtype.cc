#include "core/base/dtype.h"

#include <algorithm>
#include <array>

namespace kerf {
namespace {

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kFloat32, "float32", "FP32", 4},
    {DType::kFloat16, "float16", "FP16", 2},
    {DType::kFloat64, "float64", "FP64", 8},
    {DType::kInt8, "int8", "INT8", 1},
    {DType::kInt16, "int16", "INT16", 2},
    {DType::kInt32, "int32", "INT32", 4},
    {DType::kInt64, "int64", "INT64", 8},
    {DType::kUInt8, "uint8", "UINT8", 1},
    {DType::kUInt16, "uint16", "UINT16", 2},
    {DType::kUInt32, "uint32", "UINT32", 4},
    {DType::kUInt64, "uint64", "UINT64", 8},
    {DType::kBool, "bool", "BOOL", 1},
});

template <typename Key, typename Projection>
std::optional<DType> FindBy(const Key& key, Projection projection) {
  const auto* found = std::ranges::find(kDTypes, key, projection);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

}  // namespace

std::span<const DTypeInfo> AllDTypes() { return kDTypes; }

const DTypeInfo& Info(DType dtype) { return *std::ranges::find(kDTypes, dtype, &DTypeInfo::dtype); }

std::optional<DType> DTypeNamed(std::string_view name) { return FindBy(name, &DTypeInfo::name); }

std::optional<DType> DTypeFromInferenceName(std::string_view name) {
  return FindBy(name, &DTypeInfo::inference_name);
}

std::optional<DType> DTypeFromOnnx(uint64_t code) {
  return FindBy(code, [](const DTypeInfo& info) { return static_cast<uint64_t>(info.dtype); });
}

std::optional<int64_t> ByteSize(DType dtype, std::span<const int64_t> dims) {
  int64_t size = Info(dtype).size;
  for (const int64_t dim : dims) {
    if (dim < 0 || __builtin_mul_overflow(size, dim, &size)) return std::nullopt;
  }
  return size;
}

std::string Describe(DType dtype, std::span<const int64_t> dims) {
  std::string text = std::string(Info(dtype).name) + "[";
  for (size_t i = 0; i < dims.size(); ++i) {
    if (i > 0) text += ',';
    text += std::to_string(dims[i]);
  }
  return text + "]";
}

}  // namespace kerf
