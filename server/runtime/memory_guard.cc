#include "server/runtime/memory_guard.h"

#include <unistd.h>

#include <algorithm>

#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/common/process_usage.h"
#include "server/worker/child_process.h"

namespace kerf {
namespace {

using std::chrono::microseconds;

// More than all cores can fault in.
constexpr int64_t kFastestBytesInAMicrosecond = 20'000;
constexpr microseconds kShortestPause(2'000);
constexpr microseconds kLongestPause(250'000);

// The rest is for the kernel's own memory, the programs' code, and growth between two checks.
int64_t BudgetOf(int64_t limit) {
  return limit - std::min(limit / 4, std::max(limit / 10, int64_t{256} << 20));
}

struct Largest {
  pid_t pid = 0;
  int64_t bytes = 0;
};

}  // namespace

MemoryGuard::MemoryGuard(int64_t limit_bytes)
    : limit_bytes_(limit_bytes), thread_([this, ended = ending_.get_future()] {
        while (ended.wait_for(Check()) == std::future_status::timeout) {
        }
      }) {}

MemoryGuard::~MemoryGuard() {
  ending_.set_value();
  thread_.join();
}

absl::Status MemoryGuard::Admit() const {
  if (!is_full_) return absl::OkStatus();
  return reason::With(reason::kOverloaded,
                      Error(absl::StatusCode::kResourceExhausted,
                            "the server has run out of its %s of memory (limits.memory_bytes)",
                            FormatBytes(limit_bytes_)));
}

microseconds MemoryGuard::Check() {
  const PinnedMemory own = PinnedMemory::Of(getpid());
  PinnedMemory children;
  Largest runner;
  Largest worker;
  for (const ChildProcess::Live& child : ChildProcess::All()) {
    const PinnedMemory memory = PinnedMemory::Of(child.pid);
    children.private_bytes += memory.private_bytes;
    children.shared_bytes += memory.shared_bytes;
    const int64_t bytes = memory.private_bytes + memory.shared_bytes;
    if (Largest& kind = child.is_runner ? runner : worker; bytes > kind.bytes)
      kind = {child.pid, bytes};
  }
  // Both ends of a lane map it.
  const int64_t used = own.private_bytes + children.private_bytes +
                       std::max(own.shared_bytes, children.shared_bytes);
  const int64_t left = BudgetOf(limit_bytes_) - used;
  // A worker's end fails one request. A runner's holds up all of its graphs.
  const int64_t worth_ending = limit_bytes_ / 16;
  const Largest& victim = worker.bytes >= worth_ending ? worker : runner;
  is_full_ = left < 0 && victim.bytes < worth_ending;
  if (left < 0 && !is_full_) {
    ChildProcess::EndForMemory(victim.pid);
    Log("out_of_memory", {{"bytes", std::to_string(used)},
                          {"ended", &victim == &worker ? "worker" : "runner"},
                          {"ended_bytes", std::to_string(victim.bytes)}});
  }
  return std::clamp(microseconds(left / kFastestBytesInAMicrosecond), kShortestPause,
                    kLongestPause);
}

}  // namespace kerf
