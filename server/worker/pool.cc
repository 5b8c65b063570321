#include "server/worker/pool.h"

#include "base/status.h"
#include "kerf/worker/v1/worker.pb.h"

namespace kerf {
namespace {

// After any other failure, a process may not be sound any more.
bool LeavesItSound(const absl::Status& status) {
  return status.ok() || absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
}

}  // namespace

absl::StatusOr<worker::v1::Response> WorkerPool::Call(worker::v1::Request& request,
                                                      const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(std::unique_ptr<ChildProcess> process, Take());
  absl::StatusOr<worker::v1::Response> response =
      process->Call(request, timeout_, [&] { return stopped_ || IsSet(cancelled); });
  if (LeavesItSound(response.status())) {
    const MutexLock lock(mutex_);
    idle_.push_front({std::move(process)});
  }
  return response;
}

absl::StatusOr<std::unique_ptr<ChildProcess>> WorkerPool::Take() {
  while (true) {
    std::unique_ptr<ChildProcess> process;
    {
      const MutexLock lock(mutex_);
      if (idle_.empty()) break;
      process = std::move(idle_.front().process);
      idle_.pop_front();
    }
    if (process->IsAlive()) return process;
  }
  return ChildProcess::Start(program_);
}

void WorkerPool::Shrink(std::chrono::milliseconds idle) {
  std::list<Idle> ending;  // After the lock is released.
  const MutexLock lock(mutex_);
  while (idle_.size() > 1 && idle_.back().since.elapsed() >= idle)
    ending.splice(ending.end(), idle_, std::prev(idle_.end()));
}

}  // namespace kerf
