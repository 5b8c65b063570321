#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <thread>

#include "absl/status/status.h"

namespace kerf {

// Holds this process and its children to one budget, by ending a child before the kernel would. In
// Kubernetes the kernel ends all processes of a container at once. Thread-safe.
class MemoryGuard {
 public:
  // It acts somewhat below `limit_bytes`.
  explicit MemoryGuard(int64_t limit_bytes);
  ~MemoryGuard();
  MemoryGuard(const MemoryGuard&) = delete;
  MemoryGuard& operator=(const MemoryGuard&) = delete;

  // Refuses while the budget is spent, and no child is large enough for its end to help.
  absl::Status Admit() const;

 private:
  // Returns how long the next check can wait.
  std::chrono::microseconds Check();

  const int64_t limit_bytes_;
  std::atomic<bool> is_full_ = false;
  std::promise<void> ending_;
  std::thread thread_;
};

}  // namespace kerf
