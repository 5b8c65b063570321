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
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;            // As in NumPy.
  std::string_view inference_name;  // As in the Open Inference Protocol.
  int64_t size;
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
