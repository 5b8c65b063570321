#pragma once

// The Onnxifi node of a thin ONNX model, as the exporter writes it and the op library reads it.
namespace kerf::onnx_op {

inline constexpr const char* kDomain = "ai.kerf";
inline constexpr int kVersion = 1;
inline constexpr const char* kType = "Onnxifi";
// The attribute that holds the payload, as a uint8 tensor.
inline constexpr const char* kPayload = "onnx_model";

}  // namespace kerf::onnx_op
