#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "base/mutex.h"

namespace kerf {

// Lets a number of callers work at once, and a number more wait their turn. Thread-safe.
class Gate {
 public:
  // Holds a place for as long as a copy of it lives. Must not outlive the gate.
  using Ticket = std::shared_ptr<void>;

  // Hears how many seconds each caller that entered has waited.
  using Observer = std::function<void(double)>;

  // `setting` names the limit in errors.
  Gate(std::string setting, int64_t places, int64_t queue, Observer observer = nullptr)
      : setting_(std::move(setting)),
        places_(places),
        queue_(queue),
        observer_(std::move(observer)) {}

  // RESOURCE_EXHAUSTED at once if the queue is full.
  absl::StatusOr<Ticket> Enter(const Cancelled& cancelled) KERF_EXCLUDES(mutex_);

  int64_t waiting() const KERF_EXCLUDES(mutex_);

 private:
  void WakeFirst() KERF_REQUIRES(mutex_);

  const std::string setting_;
  const int64_t places_;
  const int64_t queue_;
  const Observer observer_;
  mutable Mutex mutex_;
  int64_t taken_ KERF_GUARDED_BY(mutex_) = 0;
  std::list<std::condition_variable_any> waiters_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
