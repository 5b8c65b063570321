#include "server/workers/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

constexpr int kControlFd = 3;

// Says whether to go on waiting.
using Patience = std::function<absl::Status()>;

absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> SocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return absl::ErrnoToStatus(errno, "cannot reach a worker");
  return std::pair(FileDescriptor(ends[0]), FileDescriptor(ends[1]));
}

// One byte, with a descriptor attached.
struct Envelope {
  Envelope() = default;
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

// Repeats `step`, which sends or receives without blocking, until it has moved `size` bytes.
absl::Status Transfer(int fd, int16_t event, size_t size, const Patience& patience,
                      const std::function<ssize_t(size_t done)>& step) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = step(done);
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
      return absl::AbortedError("");
    if (moved > 0) {
      done += moved;
      continue;
    }
    pollfd waiting{fd, event, 0};
    if (poll(&waiting, 1, static_cast<int>(kCancelPollInterval.count())) == 0)
      KERF_RETURN_IF_ERROR(patience());
  }
  return absl::OkStatus();
}

// A message is its size and its bytes.
absl::Status Send(int fd, std::string_view message, const Patience& patience) {
  const uint64_t size = message.size();
  for (const std::string_view bytes :
       {std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), message}) {
    KERF_RETURN_IF_ERROR(Transfer(fd, POLLOUT, bytes.size(), patience, [&](size_t done) {
      return send(fd, &bytes[done], bytes.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL);
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Receive(int fd, const Patience& patience) {
  const auto fill = [&](char* buffer, size_t size) {
    return Transfer(fd, POLLIN, size, patience, [&](size_t done) {
      return recv(fd, buffer + done, size - done, MSG_DONTWAIT);
    });
  };
  uint64_t size = 0;
  KERF_RETURN_IF_ERROR(fill(reinterpret_cast<char*>(&size), sizeof(size)));
  std::string message(size, '\0');
  KERF_RETURN_IF_ERROR(fill(message.data(), size));
  return message;
}

absl::StatusOr<std::string> Exchange(int control, std::string_view request,
                                     const Patience& patience) {
  KERF_ASSIGN_OR_RETURN(auto ends, SocketPair());
  Envelope envelope;
  cmsghdr* attached = CMSG_FIRSTHDR(&envelope.header);
  attached->cmsg_level = SOL_SOCKET;
  attached->cmsg_type = SCM_RIGHTS;
  attached->cmsg_len = CMSG_LEN(sizeof(int));
  const int theirs = ends.second.get();
  std::memcpy(CMSG_DATA(attached), &theirs, sizeof(theirs));
  KERF_RETURN_IF_ERROR(Transfer(control, POLLOUT, 1, patience, [&](size_t /*done*/) {
    return sendmsg(control, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL);
  }));
  ends.second.Close();
  KERF_RETURN_IF_ERROR(Send(ends.first.get(), request, patience));
  return Receive(ends.first.get(), patience);
}

}  // namespace

absl::StatusOr<std::shared_ptr<WorkerProcess>> WorkerProcess::Start(const Command& command) {
  KERF_ASSIGN_OR_RETURN(auto ends, SocketPair());
  std::vector<char*> arguments;
  for (const std::string& argument : command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends.second.get(), kControlFd);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO,
                                   STDOUT_FILENO);  // Ours may carry results.
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    return Error(absl::StatusCode::kInternal, "cannot start %s: %s", Quote(command[0]),
                 std::generic_category().message(error));
  return std::make_shared<WorkerProcess>(pid, std::move(ends.first));
}

absl::StatusOr<std::string> WorkerProcess::Call(std::string_view request,
                                                std::chrono::milliseconds timeout,
                                                const Cancelled& cancelled) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  absl::StatusOr<std::string> response = Exchange(control_.get(), request, [&] {
    if (IsSet(cancelled)) return absl::CancelledError("the call was cancelled");
    return std::chrono::steady_clock::now() < deadline
               ? absl::OkStatus()
               : absl::DeadlineExceededError("it did not answer in time");
  });
  if (absl::IsAborted(response.status())) return absl::AbortedError("its process " + Kill());
  if (absl::IsDeadlineExceeded(response.status())) Kill();
  return response;
}

bool WorkerProcess::IsAlive() {
  const MutexLock lock(mutex_);
  if (ending_.empty()) Reap(WNOHANG);
  return ending_.empty();
}

std::string WorkerProcess::Kill() {
  const MutexLock lock(mutex_);
  // Until it is reaped, its id cannot be another's.
  if (ending_.empty()) kill(pid_, SIGKILL);
  while (ending_.empty()) Reap(0);
  return ending_;
}

void WorkerProcess::Reap(int options) {
  int status = 0;
  const pid_t reaped = waitpid(pid_, &status, options);
  if (reaped == 0 || (reaped < 0 && errno == EINTR)) return;
  ending_ = WIFSIGNALED(status) ? absl::StrCat("died of signal ", WTERMSIG(status))
                                : absl::StrCat("exited with status ", WEXITSTATUS(status));
}

void AnswerParent(const std::function<std::string(const std::string&)>& answer) {
  const auto serve = [&answer](int fd) {
    const FileDescriptor call(fd);
    const Patience forever = [] { return absl::OkStatus(); };
    const absl::StatusOr<std::string> request = Receive(fd, forever);
    if (request.ok()) Send(fd, answer(*request), forever).IgnoreError();
  };
  while (true) {
    Envelope envelope;
    const ssize_t size = recvmsg(kControlFd, &envelope.header, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0 || CMSG_FIRSTHDR(&envelope.header) == nullptr) _exit(0);
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&envelope.header)), sizeof(fd));
    std::thread(serve, fd).detach();
  }
}

}  // namespace kerf
