#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <thread>

#include "base/mutex.h"

namespace kerf {

// Runs a check at short intervals while there is something to watch, and sleeps otherwise.
// Thread-safe.
class Watchdog {
  struct Ender {
    void operator()(Watchdog* watchdog) const { --watchdog->watches_; }
  };

 public:
  using Watch = std::unique_ptr<Watchdog, Ender>;

  Watchdog(std::chrono::milliseconds interval, std::function<void()> check);
  // Goes on checking until all watches have ended.
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  Watch Begin() KERF_EXCLUDES(mutex_);

 private:
  // Returns whether to go on.
  bool WaitForAWatch() KERF_EXCLUDES(mutex_);

  std::atomic<int64_t> watches_ = 0;
  Mutex mutex_;
  std::condition_variable_any wake_;
  bool ending_ KERF_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace kerf
