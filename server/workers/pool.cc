#include "server/workers/pool.h"

#include "base/status.h"

namespace kerf {

absl::StatusOr<std::string> WorkerPool::Call(
    const Command& command, std::string_view request, std::chrono::milliseconds timeout,
    const std::function<bool(const std::string&)>& is_healthy, const Cancelled& cancelled) {
  const Cancelled stopped = [&] { return stopped_ || IsSet(cancelled); };
  KERF_ASSIGN_OR_RETURN(const Gate::Ticket ticket, gate_.Enter(stopped));
  KERF_ASSIGN_OR_RETURN(std::shared_ptr<WorkerProcess> process, Take(command));
  KERF_ASSIGN_OR_RETURN(std::string response, process->Call(request, timeout, stopped));
  if (is_healthy(response)) {
    const MutexLock lock(mutex_);
    idle_.push_front({command, std::move(process), std::chrono::steady_clock::now()});
  }
  return response;
}

// Those for another command end on the way, which keeps the number of processes within the bound.
absl::StatusOr<std::shared_ptr<WorkerProcess>> WorkerPool::Take(const Command& command) {
  while (true) {
    Idle next;
    {
      const MutexLock lock(mutex_);
      if (idle_.empty()) break;
      next = std::move(idle_.front());
      idle_.pop_front();
    }
    if (next.command == command && next.process->IsAlive()) return std::move(next.process);
  }
  return WorkerProcess::Start(command);
}

void WorkerPool::Retire(std::chrono::milliseconds idle) {
  std::list<Idle> retired;
  const MutexLock lock(mutex_);
  while (!idle_.empty() && std::chrono::steady_clock::now() - idle_.back().since >= idle) {
    retired.splice(retired.end(), idle_, std::prev(idle_.end()));
  }
}

}  // namespace kerf
