#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>

#include "base/mutex.h"

namespace kerf {

// Runs a task on a thread of its own after each pause, until it is destroyed.
class PeriodicTask {
 public:
  PeriodicTask(std::chrono::milliseconds pause, std::function<void()> task);
  // Waits for the task if that is running.
  ~PeriodicTask();
  PeriodicTask(const PeriodicTask&) = delete;
  PeriodicTask& operator=(const PeriodicTask&) = delete;

 private:
  // Returns whether to go on.
  bool Wait(std::chrono::milliseconds pause) KERF_EXCLUDES(mutex_);

  Mutex mutex_;
  std::condition_variable_any ended_;
  bool ending_ KERF_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace kerf
