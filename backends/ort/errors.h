#pragma once

#include <string>
#include <string_view>

#include "backends/onnxifi/abi.h"

namespace kerf::ort {

// ONNX Runtime's message without the source files, C++ signatures and conditions in it.
std::string WithoutSourceCode(std::string_view message);

// ONNX Runtime has no code for that.
bool LacksMemory(std::string_view message);

// A graph that has loaded fails only on what it is given, whichever OrtErrorCode its kernel chose.
onnxStatus StatusOfRun(int error_code, std::string_view message);

}  // namespace kerf::ort
