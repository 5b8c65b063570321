#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/provider/provider.h"

namespace kerf::openvino {

// Compiles a model that WriteOnnx made. `weights` are the elements of its weights, in order, and
// `owner` keeps those in memory.
//
// ONNX Runtime does each run that fails in OpenVINO or does not pass checks.h, on the same weights.
// So such a run is slower, but has ONNX Runtime's answer or its error.
std::unique_ptr<provider::Runnable> MakeExecutable(std::string model,
                                                   const std::vector<std::string_view>& weights,
                                                   std::shared_ptr<const void> owner);

}  // namespace kerf::openvino
