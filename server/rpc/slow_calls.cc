#include "server/rpc/slow_calls.h"

#include <utility>

namespace kerf {
namespace {

constexpr std::chrono::milliseconds kSlow(500);

}  // namespace

SlowCalls::SlowCalls() : announcer_(kSlow, [this] { Announce(); }) {}

SlowCalls::Ticket SlowCalls::Add(std::function<void()> send_headers) {
  const MutexLock lock(mutex_);
  return calls_.insert(calls_.end(), {std::move(send_headers)});
}

void SlowCalls::Remove(Ticket ticket) {
  const MutexLock lock(mutex_);
  calls_.erase(ticket);
}

void SlowCalls::Announce() {
  const MutexLock lock(mutex_);
  for (Entry& call : calls_) {
    if (call.age.elapsed() < kSlow) return;
    if (call.send_headers) std::exchange(call.send_headers, nullptr)();
  }
}

}  // namespace kerf
