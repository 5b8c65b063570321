#pragma once

#include <atomic>
#include <chrono>
#include <list>

#include "base/stopwatch.h"
#include "server/worker/child_process.h"

namespace kerf {

// The processes that plan and compile. Each has one call at a time, so whatever a call does to its
// process fails that call alone. The callers bound their number. Thread-safe.
class WorkerPool {
 public:
  WorkerPool(WorkerProgram program, std::chrono::milliseconds timeout)
      : program_(std::move(program)), timeout_(timeout) {}

  // Fails as ChildProcess::Call does. Cancelling ends the process, and so the work.
  absl::StatusOr<worker::v1::Response> Call(worker::v1::Request& request,
                                            const Cancelled& cancelled = nullptr)
      KERF_EXCLUDES(mutex_);

  // Ends the processes that have had no call for this long, but for the one used last. That has its
  // backends started, and remembers their answers.
  void Shrink(std::chrono::milliseconds idle) KERF_EXCLUDES(mutex_);
  // Cancels all calls, now and later.
  void Stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 private:
  struct Idle {
    std::unique_ptr<ChildProcess> process;
    Stopwatch since;
  };

  absl::StatusOr<std::unique_ptr<ChildProcess>> Take() KERF_EXCLUDES(mutex_);

  const WorkerProgram program_;
  const std::chrono::milliseconds timeout_;
  std::atomic<bool> stopped_ = false;
  Mutex mutex_;
  std::list<Idle> idle_ KERF_GUARDED_BY(mutex_);  // The most recent is first.
};

}  // namespace kerf
