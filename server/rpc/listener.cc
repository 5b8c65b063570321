#include "server/rpc/listener.h"

#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <system_error>

#include "base/address.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

template <typename T>
T& As(SocketAddress& address) {
  return *reinterpret_cast<T*>(&address.storage);
}

// In network order. It stands at the same place for both kinds of IP address.
in_port_t PortOf(SocketAddress address) { return As<sockaddr_in>(address).sin_port; }

bool IsWildcard(SocketAddress address) {
  if (address.family() == AF_INET) return As<sockaddr_in>(address).sin_addr.s_addr == INADDR_ANY;
  return address.family() == AF_INET6 &&
         IN6_IS_ADDR_UNSPECIFIED(&As<sockaddr_in6>(address).sin6_addr);
}

SocketAddress Wildcard(int family, in_port_t port) {
  SocketAddress address{.size = family == AF_INET ? socklen_t{sizeof(sockaddr_in)}
                                                  : socklen_t{sizeof(sockaddr_in6)}};
  address.storage.ss_family = family;
  As<sockaddr_in>(address).sin_port = port;
  return address;
}

// Holds -1 after a failure, which `error` then has.
FileDescriptor Listen(const SocketAddress& address, int& error) {
  FileDescriptor listener(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  const int no = 0;
  if (listener.get() >= 0) {
    setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    if (address.family() == AF_INET6)
      setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no));
    if (bind(listener.get(), address.get(), address.size) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0)
      return listener;
  }
  error = errno;
  return FileDescriptor();
}

void RemoveLeftoverSocket(SocketAddress address) {
  const char* path = As<sockaddr_un>(address).sun_path;
  struct stat file{};
  if (lstat(path, &file) == 0 && S_ISSOCK(file.st_mode)) unlink(path);
}

}  // namespace

absl::StatusOr<Listener> Listener::Open(const std::string& address, std::string_view flag) {
  const std::vector<SocketAddress> resolved = Resolve(address);
  if (resolved.empty())
    return Invalid("%s %s is not unix:PATH or a HOST:PORT that resolves", flag, Quote(address));
  SocketAddress wanted = resolved[0];
  if (IsUnixAddress(address) && !SomeoneListensOn(address)) RemoveLeftoverSocket(wanted);
  int error = 0;
  Listener listener{Listen(IsWildcard(wanted) ? Wildcard(AF_INET6, PortOf(wanted)) : wanted, error),
                    address};
  if (IsWildcard(wanted) && (error == EAFNOSUPPORT || error == EADDRNOTAVAIL))
    listener.socket = Listen(Wildcard(AF_INET, PortOf(wanted)), error);
  if (listener.socket.get() < 0) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "cannot serve HTTP on %s: %s; if another process does, choose another %s",
                 Quote(address), std::generic_category().message(error), flag);
  }
  if (IsUnixAddress(address)) return listener;
  SocketAddress bound{.size = sizeof(sockaddr_storage)};
  getsockname(listener.socket.get(), &As<sockaddr>(bound), &bound.size);
  listener.address = WithPort(address, ntohs(PortOf(bound)));
  return listener;
}

bool SomeoneListensOn(const std::string& unix_address) {
  const std::vector<SocketAddress> resolved = Resolve(unix_address);
  const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return !resolved.empty() && connect(probe.get(), resolved[0].get(), resolved[0].size) == 0;
}

}  // namespace kerf
