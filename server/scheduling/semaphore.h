#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "base/mutex.h"
#include "server/common/tenant_limit.h"

namespace kerf {

// Lets a number of callers work at once, and has more wait. A free permit goes to the tenant that
// holds the fewest. A tenant that holds none gets one even if none is free, so that no tenant waits
// for another's work to end. Thread-safe.
class Semaphore {
  struct Releaser {
    void operator()(Semaphore* semaphore) const { semaphore->Release(tenant); }
    std::string tenant;
  };

 public:
  // Must not outlive the semaphore.
  using Permit = std::unique_ptr<Semaphore, Releaser>;

  // `setting` names the limit in errors. `observer` hears how many seconds each caller has waited.
  Semaphore(std::string setting, int64_t permits, TenantLimit queue,
            std::function<void(double)> observer = nullptr)
      : setting_(std::move(setting)),
        permits_(permits),
        queue_(std::move(queue)),
        observer_(std::move(observer)) {}

  // RESOURCE_EXHAUSTED at once if the tenant's queue is full.
  absl::StatusOr<Permit> Acquire(const std::string& tenant, const Cancelled& cancelled)
      KERF_EXCLUDES(mutex_);

  int64_t waiting() const KERF_EXCLUDES(mutex_);

 private:
  struct Share {
    int64_t held = 0;
    int64_t waiting = 0;
  };

  struct Waiter {
    Share& share;
    bool granted = false;
    std::condition_variable_any wake;
  };

  absl::Status Wait(Share& share, const Cancelled& cancelled) KERF_REQUIRES(mutex_);
  void Release(const std::string& tenant) KERF_EXCLUDES(mutex_);

  const std::string setting_;
  const int64_t permits_;
  const TenantLimit queue_;
  const std::function<void(double)> observer_;
  mutable Mutex mutex_;
  int64_t held_ KERF_GUARDED_BY(mutex_) = 0;
  std::map<std::string, Share> shares_ KERF_GUARDED_BY(mutex_);
  std::list<Waiter*> waiters_ KERF_GUARDED_BY(mutex_);  // The oldest is first.
};

}  // namespace kerf
