#include "server/common/periodic_task.h"

namespace kerf {

PeriodicTask::PeriodicTask(std::chrono::milliseconds pause, std::function<void()> task)
    : thread_([this, pause, task = std::move(task)] {
        while (Wait(pause)) task();
      }) {}

PeriodicTask::~PeriodicTask() {
  {
    const MutexLock lock(mutex_);
    ending_ = true;
  }
  ended_.notify_all();
  thread_.join();
}

bool PeriodicTask::Wait(std::chrono::milliseconds pause) {
  const MutexLock lock(mutex_);
  if (!ending_) ended_.wait_for(mutex_, pause);
  return !ending_;
}

}  // namespace kerf
