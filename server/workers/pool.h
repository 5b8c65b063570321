#pragma once

#include <atomic>
#include <chrono>
#include <list>

#include "server/gate.h"
#include "server/workers/process.h"

namespace kerf {

// A bounded number of child processes, each of which has one call at a time, so that whatever a
// call does to its process fails that call alone. Thread-safe.
class WorkerPool {
 public:
  WorkerPool(int64_t workers, int64_t queue) : gate_("compiles", workers, queue) {}

  // Fails as Gate::Enter and WorkerProcess::Call do. The process serves again if `is_healthy` says
  // so of its response.
  absl::StatusOr<std::string> Call(const Command& command, std::string_view request,
                                   std::chrono::milliseconds timeout,
                                   const std::function<bool(const std::string&)>& is_healthy,
                                   const Cancelled& cancelled = nullptr) KERF_EXCLUDES(mutex_);

  // Ends the processes that have had no call for this long.
  void Retire(std::chrono::milliseconds idle) KERF_EXCLUDES(mutex_);
  // Cancels all calls, now and later.
  void Stop() { stopped_ = true; }

 private:
  struct Idle {
    Command command;
    std::shared_ptr<WorkerProcess> process;
    std::chrono::steady_clock::time_point since;
  };

  absl::StatusOr<std::shared_ptr<WorkerProcess>> Take(const Command& command) KERF_EXCLUDES(mutex_);

  Gate gate_;
  std::atomic<bool> stopped_ = false;
  Mutex mutex_;
  std::list<Idle> idle_ KERF_GUARDED_BY(mutex_);  // The most recent is first.
};

}  // namespace kerf
