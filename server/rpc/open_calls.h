#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

namespace kerf {

// Counts the calls whose answers have not all been written, for a server that is to stop once there
// are none. Thread-safe.
class OpenCalls {
 public:
  using Clock = std::chrono::steady_clock;

  void Begin() {
    ++open_;
    ++begun_;
  }
  void End() { --open_; }

  // Waits until there has been none for a moment, in which those that were on their way have come,
  // but at most for 30 seconds from `since`. Calls `meanwhile` every few milliseconds.
  void Drain(Clock::time_point since, const std::function<void()>& meanwhile = nullptr) const;

 private:
  std::atomic<int64_t> open_ = 0;
  std::atomic<int64_t> begun_ = 0;
};

}  // namespace kerf
