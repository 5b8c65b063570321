#include "server/rest/elements.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>

namespace kerf::rest {
namespace {

struct BFloat16 {
  BFloat16() = default;
  // To the nearest, with ties to even.
  explicit BFloat16(double number) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(number));
    bits = std::isnan(number) ? 0x7FC0 : (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits = 0;
};

// Calls `use` with a value of the type that holds such an element.
template <typename Use>
auto WithType(DType dtype, const Use& use) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:     return use(bool{});
    case DType::kInt8:     return use(int8_t{});
    case DType::kInt16:    return use(int16_t{});
    case DType::kInt32:    return use(int32_t{});
    case DType::kInt64:    return use(int64_t{});
    case DType::kUInt16:   return use(uint16_t{});
    case DType::kUInt32:   return use(uint32_t{});
    case DType::kUInt64:   return use(uint64_t{});
    case DType::kFloat16:  return use(_Float16{});
    case DType::kBFloat16: return use(BFloat16{});
    case DType::kFloat32:  return use(float{});
    case DType::kFloat64:  return use(double{});
    default:               return use(uint8_t{});
  }
  // clang-format on
}

template <typename T>
std::optional<T> FromChars(std::string_view token) {
  T number{};
  const auto [end, error] = std::from_chars(token.begin(), token.end(), number);
  return error == std::errc() && end == token.end() ? std::optional(number) : std::nullopt;
}

// Some writers spell 3 as 3.0.
template <typename T>
std::optional<T> ParseInteger(std::string_view token) {
  if (const std::optional<T> integer = FromChars<T>(token)) return integer;
  constexpr double kLargestExact = 0x1p53;
  const double number = FromChars<double>(token).value_or(NAN);
  if (std::abs(number) >= kLargestExact || std::trunc(number) != number) return std::nullopt;
  const auto integer = static_cast<int64_t>(number);
  return std::in_range<T>(integer) ? std::optional(static_cast<T>(integer)) : std::nullopt;
}

template <typename T>
std::optional<T> Parse(std::string_view token) {
  if constexpr (std::is_same_v<T, bool>) {
    if (token == "true" || token == "1") return true;
    return token == "false" || token == "0" ? std::optional(false) : std::nullopt;
  } else if constexpr (std::is_integral_v<T>) {
    return ParseInteger<T>(token);
  } else if constexpr (std::is_same_v<T, double>) {
    return FromChars<double>(token);
  } else {
    const std::optional<double> number = FromChars<double>(token);
    if (!number) return std::nullopt;
    const auto narrow = static_cast<T>(*number);
    const bool overflows = std::isfinite(*number) && std::isinf(static_cast<float>(narrow));
    return overflows ? std::nullopt : std::optional(narrow);
  }
}

template <typename T>
void AppendNumber(T number, std::string& json) {
  std::array<char, 32> digits{};
  json.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

template <typename T>
void AppendFloat(T number, std::string& json) {
  if (std::isnan(number)) {
    json += "NaN";
  } else if (std::isinf(number)) {
    json += number < 0 ? "-Infinity" : "Infinity";
  } else if (number == 0 && std::signbit(number)) {
    json += "-0.0";  // Most readers take -0 for an integer.
  } else {
    AppendNumber(number, json);
  }
}

template <typename T>
void Print(const char* packed, std::string& json) {
  [[maybe_unused]] T element{};
  if constexpr (!std::is_same_v<T, bool>)
    std::memcpy(static_cast<void*>(&element), packed, sizeof(T));
  if constexpr (std::is_same_v<T, bool>) {
    json += *packed == 0 ? "false" : "true";
  } else if constexpr (std::is_integral_v<T>) {
    AppendNumber(element, json);
  } else {
    AppendFloat(static_cast<std::conditional_t<std::is_same_v<T, double>, double, float>>(element),
                json);
  }
}

}  // namespace

bool PackElement(DType dtype, std::string_view token, std::string& packed) {
  return WithType(dtype, [&]<typename T>(T /*type*/) {
    const std::optional<T> element = Parse<T>(token);
    if (element) packed.append(reinterpret_cast<const char*>(&*element), sizeof(T));
    return element.has_value();
  });
}

void PrintElements(DType dtype, std::string_view packed, std::string& json) {
  WithType(dtype, [&]<typename T>(T /*type*/) {
    for (size_t at = 0; at < packed.size(); at += sizeof(T)) {
      if (at > 0) json += ',';
      Print<T>(&packed[at], json);
    }
  });
}

}  // namespace kerf::rest
