#include "base/dtype.h"

#include <algorithm>
#include <array>

namespace kerf {
namespace {

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kFloat32, "float32", "FP32", 32},
    {DType::kFloat16, "float16", "FP16", 16},
    {DType::kFloat64, "float64", "FP64", 64},
    {DType::kInt8, "int8", "INT8", 8},
    {DType::kInt16, "int16", "INT16", 16},
    {DType::kInt32, "int32", "INT32", 32},
    {DType::kInt64, "int64", "INT64", 64},
    {DType::kUInt8, "uint8", "UINT8", 8},
    {DType::kUInt16, "uint16", "UINT16", 16},
    {DType::kUInt32, "uint32", "UINT32", 32},
    {DType::kUInt64, "uint64", "UINT64", 64},
    {DType::kBool, "bool", "BOOL", 8},
    {DType::kBFloat16, "bfloat16", "BF16", 16},
    {DType::kFloat8E4M3FN, "float8_e4m3fn", "", 8},
    {DType::kFloat8E4M3FNUZ, "float8_e4m3fnuz", "", 8},
    {DType::kFloat8E5M2, "float8_e5m2", "", 8},
    {DType::kFloat8E5M2FNUZ, "float8_e5m2fnuz", "", 8},
    {DType::kFloat8E8M0, "float8_e8m0fnu", "", 8},
    {DType::kFloat4E2M1, "float4_e2m1fn", "", 4},
    {DType::kUInt4, "uint4", "", 4},
    {DType::kInt4, "int4", "", 4},
    {DType::kUInt2, "uint2", "", 2},
    {DType::kInt2, "int2", "", 2},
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
  return name.empty() ? std::nullopt : FindBy(name, &DTypeInfo::inference_name);
}

std::optional<DType> DTypeFromOnnx(uint64_t code) {
  return FindBy(code, [](const DTypeInfo& info) { return static_cast<uint64_t>(info.dtype); });
}

std::optional<int64_t> ByteSize(DType dtype, std::span<const int64_t> dims) {
  const int bits = Info(dtype).bits;
  int64_t size = std::max(bits / 8, 1);
  for (const int64_t dim : dims) {
    if (dim < 0 || __builtin_mul_overflow(size, dim, &size)) return std::nullopt;
  }
  if (bits >= 8) return size;
  const int per_byte = 8 / bits;
  return (size / per_byte) + (size % per_byte == 0 ? 0 : 1);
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
