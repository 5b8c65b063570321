#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kerf {

// How the ops that read a float32 weight compute with it.
enum class Precision : uint8_t {
  kFloat32,
  kBFloat16,
  // A scale for each output channel, and one for all the activations of a run.
  kInt8,
  // The same with weights of 7 bits. Without VNNI, sums of full 8-bit products saturate.
  kInt8Reduced,
  // A scale for each block of weights and of one row's activations.
  kBlock8,
  kBlock4,
  // A scale and a bias for each row of an embedding table.
  kRows8,
};

// What an op does with a weight.
enum class WeightUse : uint8_t { kProduct, kConvolution, kLookup };

struct PrecisionInfo {
  bool AppliesTo(WeightUse use) const {
    if (precision == Precision::kRows8) return use == WeightUse::kLookup;
    if (precision == Precision::kBFloat16) return use != WeightUse::kLookup;
    return precision != Precision::kFloat32 && use == WeightUse::kProduct;
  }

  Precision precision;
  // Payloads and recipes store it.
  std::string_view name;
  // What a backend must be to offer it.
  std::string_view needs;
  bool mixes_rows = false;
};

inline constexpr std::array<PrecisionInfo, 7> kPrecisions = {{
    {Precision::kFloat32, "float32"},
    {Precision::kBFloat16, "bf16", "OpenVINO and a CPU with AVX-512 BF16"},
    {Precision::kInt8, "int8", "ONNX Runtime and a CPU with VNNI", true},
    {Precision::kInt8Reduced, "int8-reduced", "ONNX Runtime", true},
    {Precision::kBlock8, "block8", "ONNX Runtime"},
    {Precision::kBlock4, "block4", "ONNX Runtime"},
    {Precision::kRows8, "rows8", "the bundled ONNX Runtime"},
}};

// With a precision's name after it, the ONNXIFI extension of a backend that offers that.
inline constexpr std::string_view kPrecisionExtensionPrefix = "kerf_precision_";

constexpr const PrecisionInfo& Info(Precision precision) {
  return kPrecisions[static_cast<size_t>(precision)];
}

constexpr std::optional<Precision> PrecisionNamed(std::string_view name) {
  for (const PrecisionInfo& info : kPrecisions) {
    if (info.name == name) return info.precision;
  }
  return std::nullopt;
}

}  // namespace kerf
