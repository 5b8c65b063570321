#include "server/gate.h"

#include "base/status.h"
#include "base/stopwatch.h"

namespace kerf {

absl::StatusOr<Gate::Ticket> Gate::Enter(const Cancelled& cancelled) {
  const MutexLock lock(mutex_);
  double waited = 0;
  if (taken_ == places_ || !waiters_.empty()) {
    if (std::ssize(waiters_) >= queue_) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "the server is overloaded: %d are in progress (limits.%s) and %d are waiting; "
                   "try again later",
                   taken_, setting_, waiters_.size());
    }
    const Stopwatch watch;
    const auto ours = waiters_.emplace(waiters_.end());
    bool gave_up = false;
    while (!gave_up && (taken_ == places_ || ours != waiters_.begin())) {
      ours->wait_for(mutex_, kCancelPollInterval);
      gave_up = IsSet(cancelled);
    }
    waiters_.erase(ours);
    WakeFirst();
    if (gave_up) return absl::CancelledError("the call ended while it waited for its turn");
    waited = watch.seconds();
  }
  if (observer_) observer_(waited);
  ++taken_;
  return Ticket(this, [](Gate* gate) {
    const MutexLock leaving(gate->mutex_);
    --gate->taken_;
    gate->WakeFirst();
  });
}

int64_t Gate::waiting() const {
  const MutexLock lock(mutex_);
  return std::ssize(waiters_);
}

void Gate::WakeFirst() {
  if (!waiters_.empty()) waiters_.front().notify_one();
}

}  // namespace kerf
