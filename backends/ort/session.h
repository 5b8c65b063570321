#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backends/provider/provider.h"

namespace kerf::ort {

std::string RuntimeVersion();

// Throws unless ONNX Runtime has a CPU kernel for every node of the model.
void CheckKernels(std::string_view model);

// A serialized GraphProto with the types that ONNX Runtime infers for the model's outputs.
std::string OutputTypes(std::string_view model);

// A serialized ONNX model, and the inputs of it that are to become constants.
struct Model {
  std::string bytes;
  std::vector<TensorView> weights;
};

// Optimizes the model. Copies the weights. A run ignores inputs that the model does not have.
std::unique_ptr<provider::Runnable> OpenSession(const Model& model);

// The same in two steps: see artifact.h.
void SaveArtifact(const Model& model, const char* folder);
std::unique_ptr<provider::Runnable> LoadArtifact(const char* folder,
                                                 std::span<const char* const> files);
// What SaveArtifact falls back on if ONNX Runtime cannot load what it has saved. It gives the same
// answers, but loads slowly and shares no packed weights.
void SaveUnoptimizedArtifact(const Model& model, const char* folder);

}  // namespace kerf::ort
