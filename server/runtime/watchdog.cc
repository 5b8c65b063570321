#include "server/runtime/watchdog.h"

namespace kerf {

Watchdog::Watchdog(std::chrono::milliseconds interval, std::function<void()> check)
    : thread_([this, interval, check = std::move(check)] {
        while (WaitForAWatch()) {
          std::this_thread::sleep_for(interval);
          check();
        }
      }) {}

Watchdog::~Watchdog() {
  {
    const MutexLock lock(mutex_);
    ending_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

Watchdog::Watch Watchdog::Begin() {
  const MutexLock lock(mutex_);
  if (watches_++ == 0) wake_.notify_one();
  return Watch(this);
}

bool Watchdog::WaitForAWatch() {
  const MutexLock lock(mutex_);
  while (watches_ == 0 && !ending_) wake_.wait(mutex_);
  return watches_ > 0;
}

}  // namespace kerf
