#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

namespace kerf::fuzz {

inline void Require(bool holds, std::string_view message) {
  if (holds) return;
  std::cerr << message << '\n';
  std::abort();
}

// Each target defines this.
void Check(std::string_view bytes);

}  // namespace kerf::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is one file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kerf::fuzz::Check({reinterpret_cast<const char*>(data), size});
  return 0;
}
