#include "server/worker/child_process.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/common/process_usage.h"

namespace kerf {
namespace {

constexpr std::chrono::seconds kTimeToTakeAMessage(5);

struct LiveChildren {
  static LiveChildren& Get() {
    static auto* const kChildren = new LiveChildren;
    return *kChildren;
  }

  struct Child {
    bool is_runner = false;
    bool over_budget = false;
  };

  Mutex mutex;
  // None is reaped while it is here, so its id cannot be another's.
  std::map<pid_t, Child> by_pid KERF_GUARDED_BY(mutex);
};

channel::KeepWaiting Until(std::chrono::nanoseconds timeout, const Cancelled& cancelled) {
  return [watch = Stopwatch(), timeout, cancelled] {
    if (IsSet(cancelled)) return absl::CancelledError("the call was cancelled");
    return watch.elapsed() < timeout ? absl::OkStatus()
                                     : absl::DeadlineExceededError("it did not answer in time");
  };
}

ChildProcess::Exit ExitOf(int status) {
  if (WIFSIGNALED(status)) {
    const int number = WTERMSIG(status);
    const bool sent = number == SIGKILL || number == SIGTERM || number == SIGINT;
    return {absl::StrCat("died of signal ", number), !sent};
  }
  const int number = WEXITSTATUS(status) - channel::kExitOnOutsideSignal;
  if (number > 0 && number < SIGRTMIN) return {absl::StrCat("was sent signal ", number), false};
  return {absl::StrCat("exited with status ", WEXITSTATUS(status)), true};
}

double Seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(WorkerProgram program) {
  KERF_ASSIGN_OR_RETURN(auto ends, channel::SocketPair(SOCK_SEQPACKET));
  std::vector<char*> arguments;
  arguments.reserve(program.command.size() + 1);
  for (std::string& argument : program.command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends.second.get(), channel::kControlFd);
  // Our stdout may carry results.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return Error(absl::StatusCode::kInternal, "cannot start %s: %s", Quote(program.command[0]),
                 std::generic_category().message(error));
  }
  LiveChildren& children = LiveChildren::Get();
  const MutexLock lock(children.mutex);
  children.by_pid[pid] = {program.is_runner};
  return std::unique_ptr<ChildProcess>(
      new ChildProcess(std::move(program), pid, std::move(ends.first)));
}

ChildProcess::Usage ChildProcess::TotalUsage() {
  rusage ended{};
  getrusage(RUSAGE_CHILDREN, &ended);
  Usage usage{.cpu_seconds = Seconds(ended.ru_utime) + Seconds(ended.ru_stime)};
  LiveChildren& children = LiveChildren::Get();
  const MutexLock lock(children.mutex);
  for (const auto& [pid, child] : children.by_pid) {
    usage.cpu_seconds += CpuSecondsOf(pid);
    usage.resident_bytes += MemoryUsage::Of(pid).resident_bytes;
  }
  return usage;
}

std::vector<ChildProcess::Live> ChildProcess::All() {
  std::vector<Live> all;
  LiveChildren& children = LiveChildren::Get();
  const MutexLock lock(children.mutex);
  for (const auto& [pid, child] : children.by_pid) {
    if (!child.over_budget) all.push_back({pid, child.is_runner});
  }
  return all;
}

void ChildProcess::EndForMemory(pid_t pid) {
  LiveChildren& children = LiveChildren::Get();
  const MutexLock lock(children.mutex);
  const auto found = children.by_pid.find(pid);
  if (found == children.by_pid.end()) return;
  found->second.over_budget = true;
  kill(pid, SIGKILL);
}

absl::StatusOr<worker::v1::Response> ChildProcess::Call(worker::v1::Request& request,
                                                        std::chrono::milliseconds timeout,
                                                        const Cancelled& cancelled) {
  request.mutable_configuration()->set_text(program_.configuration);
  request.mutable_configuration()->set_folder(program_.configuration_folder);
  const absl::StatusOr<std::string> bytes =
      Exchange(request.SerializeAsString(), Until(timeout, cancelled));
  if (absl::IsAborted(bytes.status())) {
    const Exit exit = Kill();
    return absl::Status(
        exit.over_budget ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kAborted,
        "its process " + exit.description);
  }
  if (absl::IsDeadlineExceeded(bytes.status())) Kill();
  KERF_RETURN_IF_ERROR(bytes.status());
  worker::v1::Response response;
  if (!response.ParseFromString(*bytes))
    return absl::InternalError("its process gave a malformed answer");
  const absl::Status status(static_cast<absl::StatusCode>(response.code()), response.error());
  if (status.ok()) return response;
  return response.reason().empty() ? status : reason::With(response.reason(), status);
}

absl::StatusOr<std::string> ChildProcess::Exchange(std::string_view request,
                                                   const channel::KeepWaiting& keep_waiting) const {
  KERF_ASSIGN_OR_RETURN(auto ends, channel::SocketPair(SOCK_STREAM));
  KERF_RETURN_IF_ERROR(channel::SendControl(control_.get(), {channel::Control::Kind::kCall},
                                            {{ends.second.get()}}, keep_waiting));
  ends.second.Close();
  KERF_RETURN_IF_ERROR(channel::Send(ends.first.get(), request, keep_waiting));
  return channel::Receive(ends.first.get(), keep_waiting);
}

absl::Status ChildProcess::Tell(channel::Control control, std::span<const int> descriptors) {
  const absl::Status sent = channel::SendControl(control_.get(), control, descriptors,
                                                 Until(kTimeToTakeAMessage, nullptr));
  return sent.ok() ? absl::OkStatus() : absl::AbortedError("its process " + Kill().description);
}

bool ChildProcess::IsAlive() {
  const MutexLock lock(mutex_);
  if (!exit_) Reap(WNOHANG);
  return !exit_;
}

ChildProcess::Exit ChildProcess::Kill() {
  const MutexLock lock(mutex_);
  // Until it is reaped, its id cannot be another's.
  if (!exit_) kill(pid_, SIGKILL);
  while (!exit_) Reap(0);
  return *exit_;
}

void ChildProcess::Reap(int options) {
  siginfo_t ended{};
  const int waited = waitid(P_PID, pid_, &ended, options | WEXITED | WNOWAIT);
  if (waited == 0 ? ended.si_pid == 0 : errno == EINTR) return;
  LiveChildren& children = LiveChildren::Get();
  const MutexLock lock(children.mutex);
  int status = 0;
  waitpid(pid_, &status, WNOHANG);
  exit_ = ExitOf(status);
  if (children.by_pid[pid_].over_budget) {
    exit_ = {
        .description = "was ended, since the server had run out of memory (limits.memory_bytes)",
        .over_budget = true};
  }
  children.by_pid.erase(pid_);
}

}  // namespace kerf
