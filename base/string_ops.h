#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

// A run carries only numbers. So a whole model's graph takes and returns each tensor of strings as
// two tensors: its bytes as the Open Inference Protocol packs them, and its shape. Records store
// these ops, so a change to them needs a new version.
namespace kerf::string_ops {

inline constexpr const char* kDomain = "ai.kerf.strings";
inline constexpr int kVersion = 1;
// (uint8 bytes, int64 shape) -> strings
inline constexpr const char* kUnpack = "Unpack";
// strings -> (uint8 bytes, int64 shape)
inline constexpr const char* kPack = "Pack";

// What the protocol calls a tensor of strings.
inline constexpr std::string_view kDatatype = "BYTES";

// Each element is its length in four little-endian bytes, and then its bytes.
inline void Append(std::string_view element, std::string& packed) {
  const auto length = static_cast<uint32_t>(element.size());
  packed.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(element);
}

// Takes the first element off `packed`. Nothing if it does not start with a whole one.
inline std::optional<std::string_view> Take(std::string_view& packed) {
  uint32_t length = 0;
  if (packed.size() < sizeof(length)) return std::nullopt;
  std::memcpy(&length, packed.data(), sizeof(length));
  if (packed.size() - sizeof(length) < length) return std::nullopt;
  const std::string_view element = packed.substr(sizeof(length), length);
  packed.remove_prefix(sizeof(length) + length);
  return element;
}

// Nothing unless `packed` is a number of whole elements.
inline std::optional<int64_t> CountElements(std::string_view packed) {
  int64_t count = 0;
  while (Take(packed)) ++count;
  return packed.empty() ? std::optional(count) : std::nullopt;
}

}  // namespace kerf::string_ops
