#include "server/rpc/open_calls.h"

#include <thread>

namespace kerf {
namespace {

constexpr std::chrono::seconds kLongestDrain(30);
constexpr std::chrono::milliseconds kQuietTime(250);
constexpr std::chrono::milliseconds kLookInterval(10);

}  // namespace

void OpenCalls::Drain(Clock::time_point since, const std::function<void()>& meanwhile) const {
  int64_t seen = 0;
  for (Clock::time_point busy = since; Clock::now() < since + kLongestDrain;) {
    if (meanwhile) meanwhile();
    if (open_ > 0 || begun_ != seen) busy = Clock::now();
    if (Clock::now() >= busy + kQuietTime) return;
    seen = begun_;
    std::this_thread::sleep_for(kLookInterval);
  }
}

}  // namespace kerf
