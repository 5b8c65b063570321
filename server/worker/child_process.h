#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "base/mutex.h"
#include "server/worker/channel.h"

namespace kerf::worker::v1 {
class Request;
class Response;
}  // namespace kerf::worker::v1

namespace kerf {

// How to start a child, and what each request tells it of kerfd's configuration.
struct WorkerProgram {
  // A path and its arguments.
  std::vector<std::string> command;
  std::string configuration;
  std::string configuration_folder;
  bool is_runner = false;
};

// A child process that answers requests. Each call has a socket of its own, and a thread in the
// child. The child ends with this object, or with this process. Thread-safe.
class ChildProcess {
 public:
  struct Exit {
    // "died of signal 11"
    std::string description;
    // If not, a process sent it a signal: this one, an operator's, or the kernel's OOM killer.
    bool crashed = false;
    // EndForMemory has ended it.
    bool over_budget = false;
  };

  struct Live {
    pid_t pid = 0;
    bool is_runner = false;
  };

  // Of all children of this process. The time includes those that have ended.
  struct Usage {
    double cpu_seconds = 0;
    int64_t resident_bytes = 0;
  };

  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(WorkerProgram program);
  static Usage TotalUsage();
  // All children of this process, but for those that EndForMemory has ended.
  static std::vector<Live> All();
  // Does nothing unless it is still a child of this process.
  static void EndForMemory(pid_t pid);
  ~ChildProcess() { Kill(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Returns the error in a response as its own. ABORTED, with the cause, if the child ends,
  // or RESOURCE_EXHAUSTED if that was for memory.
  // DEADLINE_EXCEEDED after `timeout`, which kills it. CANCELLED leaves it running.
  absl::StatusOr<worker::v1::Response> Call(worker::v1::Request& request,
                                            std::chrono::milliseconds timeout,
                                            const Cancelled& cancelled = nullptr);
  // Fails, and kills the child, if that does not take the message soon.
  absl::Status Tell(channel::Control control, std::span<const int> descriptors = {});

  bool IsAlive() KERF_EXCLUDES(mutex_);
  // Returns how the child ended, which may have been before.
  Exit Kill() KERF_EXCLUDES(mutex_);

  pid_t pid() const { return pid_; }
  // Becomes readable when the child has ended.
  int control_socket() const { return control_.get(); }

 private:
  ChildProcess(WorkerProgram program, pid_t pid, FileDescriptor control)
      : program_(std::move(program)), pid_(pid), control_(std::move(control)) {}

  absl::StatusOr<std::string> Exchange(std::string_view request,
                                       const channel::KeepWaiting& keep_waiting) const;
  void Reap(int options) KERF_REQUIRES(mutex_);

  const WorkerProgram program_;
  const pid_t pid_;
  const FileDescriptor control_;
  Mutex mutex_;
  std::optional<Exit> exit_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
