#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>

namespace kerf {

// Spaces out a job whose cost grows with the store, so that it takes at most a fiftieth of a core.
// Thread-safe.
class Pacer {
 public:
  explicit Pacer(std::chrono::nanoseconds least_pause = {}) : least_pause_(least_pause) {}

  std::chrono::steady_clock::time_point due() const { return due_; }
  bool IsDue() const { return std::chrono::steady_clock::now() >= due(); }

  // Whether or not it is due. Returns what `job` does.
  template <typename Job>
  auto Run(const Job& job) {
    const std::chrono::nanoseconds before = ThreadTime();
    auto result = job();
    due_ = std::chrono::steady_clock::now() +
           std::max(least_pause_, kPauseForEachUnitOfWork * (ThreadTime() - before));
    return result;
  }

 private:
  static constexpr int kPauseForEachUnitOfWork = 50;

  static std::chrono::nanoseconds ThreadTime() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  const std::chrono::nanoseconds least_pause_;
  std::atomic<std::chrono::steady_clock::time_point> due_;
};

}  // namespace kerf
