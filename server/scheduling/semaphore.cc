#include "server/scheduling/semaphore.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "server/scheduling/overloaded.h"

namespace kerf {

absl::StatusOr<Semaphore::Permit> Semaphore::Acquire(const std::string& tenant,
                                                     const Cancelled& cancelled) {
  const MutexLock lock(mutex_);
  Share& share = shares_[tenant];
  double waited = 0;
  if (held_ < permits_ || share.held == 0) {
    ++held_;
    ++share.held;
  } else {
    if (share.waiting >= queue_.Of(tenant)) return Overloaded(setting_, held_, share.waiting);
    const Stopwatch watch;
    KERF_RETURN_IF_ERROR(Wait(share, cancelled));
    waited = watch.seconds();
  }
  if (observer_) observer_(waited);
  return Permit(this, {tenant});
}

absl::Status Semaphore::Wait(Share& share, const Cancelled& cancelled) {
  Waiter waiter{share};
  waiters_.push_back(&waiter);
  ++share.waiting;
  while (!waiter.granted && !IsSet(cancelled)) waiter.wake.wait_for(mutex_, kCancelPollInterval);
  if (waiter.granted) return absl::OkStatus();
  waiters_.remove(&waiter);
  --share.waiting;
  return LeftTheQueue();
}

void Semaphore::Release(const std::string& tenant) {
  const MutexLock lock(mutex_);
  --held_;
  --shares_[tenant].held;
  const auto next =
      std::ranges::min_element(waiters_, {}, [](const Waiter* each) { return each->share.held; });
  if (next == waiters_.end() || (held_ >= permits_ && (*next)->share.held > 0)) return;
  Waiter& waiter = **next;
  waiters_.erase(next);
  ++held_;
  ++waiter.share.held;
  --waiter.share.waiting;
  waiter.granted = true;
  waiter.wake.notify_one();
}

int64_t Semaphore::waiting() const {
  const MutexLock lock(mutex_);
  return std::ssize(waiters_);
}

}  // namespace kerf
