#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/dtype.h"

namespace kerf {

// Calls `use` with a value of the C++ type for `dtype`. Throws for one that C++ lacks.
template <typename Use>
auto WithType(DType dtype, Use use) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:    return use(uint8_t{});
    case DType::kInt8:     return use(int8_t{});
    case DType::kUInt16:   return use(uint16_t{});
    case DType::kInt16:    return use(int16_t{});
    case DType::kUInt32:   return use(uint32_t{});
    case DType::kInt32:    return use(int32_t{});
    case DType::kUInt64:   return use(uint64_t{});
    case DType::kInt64:    return use(int64_t{});
    case DType::kFloat16:  return use(_Float16{});
    case DType::kBFloat16: return use(__bf16{});
    case DType::kFloat32:  return use(float{});
    case DType::kFloat64:  return use(double{});
    default: throw std::invalid_argument("cannot compute with " + std::string(Info(dtype).name));
  }
  // clang-format on
}

// The bytes of one element. Nothing if the type cannot hold the number, rounding of floats aside.
inline std::optional<std::string> EncodeElement(DType dtype, double number) {
  if (Info(dtype).inference_name.empty() || (dtype == DType::kBool && number > 1))
    return std::nullopt;
  return WithType(dtype, [&]<typename T>(T element) -> std::optional<std::string> {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (number != std::trunc(number) || number < static_cast<double>(Limits::min()) ||
          number >= std::ldexp(1, Limits::digits))
        return std::nullopt;
    }
    element = static_cast<T>(number);
    if (std::isfinite(number) && std::isinf(static_cast<double>(element))) return std::nullopt;
    return std::string(reinterpret_cast<const char*>(&element), sizeof(element));
  });
}

inline double DecodeElement(DType dtype, const char* bytes) {
  return WithType(dtype, [&](auto element) {
    std::memcpy(&element, bytes, sizeof(element));
    return static_cast<double>(element);
  });
}

}  // namespace kerf
