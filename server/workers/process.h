#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "base/file_descriptor.h"
#include "base/mutex.h"

namespace kerf {

using Command = std::vector<std::string>;  // A program's path and its arguments.

// A child process that answers requests. Each call has a socket of its own, and a thread in the
// child. The child ends with this object, or with this process. Thread-safe.
class WorkerProcess {
 public:
  static absl::StatusOr<std::shared_ptr<WorkerProcess>> Start(const Command& command);
  WorkerProcess(pid_t pid, FileDescriptor control) : pid_(pid), control_(std::move(control)) {}
  ~WorkerProcess() { Kill(); }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  // ABORTED, with the cause, if the child ends. DEADLINE_EXCEEDED after `timeout`, which kills it.
  // CANCELLED leaves it running.
  absl::StatusOr<std::string> Call(std::string_view request, std::chrono::milliseconds timeout,
                                   const Cancelled& cancelled = nullptr);

  bool IsAlive() KERF_EXCLUDES(mutex_);
  // Returns how the child ended.
  std::string Kill() KERF_EXCLUDES(mutex_);

 private:
  void Reap(int options) KERF_REQUIRES(mutex_);

  const pid_t pid_;
  const FileDescriptor control_;
  Mutex mutex_;
  std::string ending_ KERF_GUARDED_BY(mutex_);  // Empty while it runs.
};

// The child's side. Calls `answer` concurrently, and exits when the parent is gone.
[[noreturn]] void AnswerParent(const std::function<std::string(const std::string&)>& answer);

}  // namespace kerf
