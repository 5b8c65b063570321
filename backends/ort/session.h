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

// Optimizes the model, with the inputs that `weights` name turned into constants. Copies them.
std::unique_ptr<provider::Runnable> OpenSession(std::string_view model,
                                                std::span<const TensorView> weights);

}  // namespace kerf::ort
