#include "client/transport/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "base/address.h"
#include "client/transport/rpc_error.h"

namespace kerf::transport {
namespace {

constexpr int kKeepaliveIdleSeconds = 30;
constexpr int kKeepaliveIntervalSeconds = 10;
constexpr int kKeepaliveProbes = 3;

// Returns 0 or an errno value.
int ConnectTo(int fd, const SocketAddress& address, std::chrono::milliseconds timeout) {
  if (connect(fd, address.get(), address.size) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  pollfd waiting{.fd = fd, .events = POLLOUT};
  const int ready =
      poll(&waiting, 1, static_cast<int>(std::min<int64_t>(timeout.count(), INT_MAX)));
  if (ready <= 0) return ready == 0 ? ETIMEDOUT : errno;
  int error = 0;
  socklen_t size = sizeof(error);
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

// An idle client sends nothing, so only probes find that its server's machine has gone. These
// have no effect on a Unix socket.
void SetTcpOptions(int fd) {
  const auto set = [fd](int level, int option, int value) {
    setsockopt(fd, level, option, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdleSeconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveIntervalSeconds);
  set(IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
}

}  // namespace

FileDescriptor Connect(const Settings& settings, Deadline deadline) {
  std::string failure = "its host name does not resolve";
  for (const SocketAddress& address : Resolve(settings.address)) {
    FileDescriptor fd(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        std::max(deadline - std::chrono::steady_clock::now(), Deadline::duration()));
    const int error =
        fd.get() < 0 ? errno : ConnectTo(fd.get(), address, std::min(settings.timeout, left));
    if (error == 0) {
      SetTcpOptions(fd.get());
      return fd;
    }
    failure = ErrnoText(error);
  }
  throw RpcError(Code::kUnavailable, failure);
}

std::string ErrnoText(int error) { return std::generic_category().message(error); }

}  // namespace kerf::transport
