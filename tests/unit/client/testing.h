#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <random>
#include <string>
#include <thread>

#include "client/transport/rpc_error.h"

namespace kerf::transport {

// What `action` throws. The test fails if it does not.
inline RpcError ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const RpcError& error) {
    return error;
  }
  ADD_FAILURE() << "nothing was thrown";
  return {Code::kOk, ""};
}

inline bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

// Equal seeds give equal draws.
class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  size_t Between(size_t least, size_t most) { return least + (engine_() % (most - least + 1)); }

  std::string Bytes(size_t size) {
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(engine_());
    return bytes;
  }

 private:
  std::minstd_rand engine_;
};

}  // namespace kerf::transport
