#include "server/repeater.h"

namespace kerf {

Repeater::Repeater(std::chrono::milliseconds pause, std::function<void()> chore)
    : thread_([this, pause, chore = std::move(chore)] {
        while (Wait(pause)) chore();
      }) {}

Repeater::~Repeater() {
  {
    const MutexLock lock(mutex_);
    ending_ = true;
  }
  ended_.notify_all();
  thread_.join();
}

bool Repeater::Wait(std::chrono::milliseconds pause) {
  const MutexLock lock(mutex_);
  if (!ending_) ended_.wait_for(mutex_, pause);
  return !ending_;
}

}  // namespace kerf
