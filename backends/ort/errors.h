#pragma once

#include <string>
#include <string_view>

namespace kerf::ort {

// ONNX Runtime's message without the source files, C++ signatures and conditions in it.
std::string WithoutSourceCode(std::string_view message);

// ONNX Runtime has no code for that.
bool LacksMemory(std::string_view message);

}  // namespace kerf::ort
