#include "backends/provider/event.h"

#include <utility>

#include "backends/provider/provider.h"

namespace kerf::provider {

Outcome Attempt(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const Failure& failure) {
    return {failure.status(), failure.what()};
  } catch (const std::bad_alloc&) {
    return {ONNXIFI_STATUS_NO_SYSTEM_MEMORY, "out of memory"};
  } catch (const std::exception& error) {
    return {ONNXIFI_STATUS_INTERNAL_ERROR, error.what()};
  }
}

bool Event::Signal(Outcome outcome) {
  std::vector<std::function<void()>> continuations;
  {
    const MutexLock lock(mutex_);
    if (outcome_) return false;
    outcome_ = std::move(outcome);
    continuations.swap(continuations_);
    signalled_.notify_all();
  }
  for (const auto& continuation : continuations) continuation();
  return true;
}

void Event::WhenSignalled(std::function<void()> continuation) {
  {
    const MutexLock lock(mutex_);
    if (!outcome_) {
      continuations_.push_back(std::move(continuation));
      return;
    }
  }
  continuation();
}

std::optional<Outcome> Event::Wait(std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  const MutexLock lock(mutex_);
  while (!outcome_ && signalled_.wait_until(mutex_, deadline) == std::cv_status::no_timeout) {
  }
  was_seen_ = outcome_.has_value();
  return outcome_;
}

bool Event::Rearm() {
  const MutexLock lock(mutex_);
  if (was_seen_) outcome_.reset();
  return std::exchange(was_seen_, false);
}

}  // namespace kerf::provider
