#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace kerf {

// Element types, numbered as in ONNX and ONNXIFI.
enum class DType : uint8_t {
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUInt4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUInt2 = 25,
  kInt2 = 26,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;  // As in NumPy and ml_dtypes.
  // As in the Open Inference Protocol. Empty if that lacks the type, so that only weights and the
  // inside of a partition can have it.
  std::string_view inference_name;
  int bits;
};

std::span<const DTypeInfo> AllDTypes();
const DTypeInfo& Info(DType dtype);
std::optional<DType> DTypeNamed(std::string_view name);
std::optional<DType> DTypeFromInferenceName(std::string_view name);
std::optional<DType> DTypeFromOnnx(uint64_t code);

// The size of a packed tensor; nothing if a dimension is negative or the size overflows.
std::optional<int64_t> ByteSize(DType dtype, std::span<const int64_t> dims);

// "float32[2,3]"
std::string Describe(DType dtype, std::span<const int64_t> dims);

// A packed tensor that someone else owns.
struct TensorView {
  std::string_view name;
  DType dtype = DType::kFloat32;
  std::span<const int64_t> dims;
  std::string_view bytes;
};

}  // namespace kerf
