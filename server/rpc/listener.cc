#include "server/rpc/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>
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

SocketAddress BoundAddressOf(int socket) {
  SocketAddress bound{.size = sizeof(sockaddr_storage)};
  getsockname(socket, &As<sockaddr>(bound), &bound.size);
  return bound;
}

bool SomeoneListensOn(const SocketAddress& address) {
  const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return connect(probe.get(), address.get(), address.size) == 0 || errno == EAGAIN;
}

void RemoveSocketFile(SocketAddress address) {
  const char* path = As<sockaddr_un>(address).sun_path;
  struct stat file{};
  if (lstat(path, &file) == 0 && S_ISSOCK(file.st_mode)) unlink(path);
}

bool IsNotOnThisMachine(int error) { return error == EAFNOSUPPORT || error == EADDRNOTAVAIL; }

FileDescriptor ListenOnBothFamiliesIfWildcard(const SocketAddress& address, int& error) {
  if (!IsWildcard(address)) return Listen(address, error);
  FileDescriptor both = Listen(Wildcard(AF_INET6, PortOf(address)), error);
  if (both.get() >= 0 || !IsNotOnThisMachine(error)) return both;
  return Listen(Wildcard(AF_INET, PortOf(address)), error);
}

// A hosts file may list one twice.
std::vector<SocketAddress> ResolveDistinct(const std::string& address) {
  std::vector<SocketAddress> distinct;
  for (const SocketAddress& next : Resolve(address)) {
    const auto is_same = [&](const SocketAddress& known) {
      return known.size == next.size && std::memcmp(known.get(), next.get(), next.size) == 0;
    };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(next);
  }
  return distinct;
}

}  // namespace

absl::StatusOr<Listener> Listener::Open(const std::string& address, std::string_view flag) {
  const std::vector<SocketAddress> resolved = ResolveDistinct(address);
  if (resolved.empty())
    return Invalid("%s %s is not unix:PATH or a HOST:PORT that resolves", flag, Quote(address));
  const bool is_unix = IsUnixAddress(address);
  if (is_unix && !SomeoneListensOn(resolved[0])) RemoveSocketFile(resolved[0]);
  int error = 0;
  const auto failure = [&] {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "cannot listen on %s: %s; if another process does, choose another %s",
                 Quote(address), std::generic_category().message(error), flag);
  };
  Listener listener{.address = address};
  const auto first_port = [&] { return PortOf(BoundAddressOf(listener.sockets[0].get())); };
  for (SocketAddress wanted : resolved) {
    if (!listener.sockets.empty()) As<sockaddr_in>(wanted).sin_port = first_port();
    FileDescriptor socket = ListenOnBothFamiliesIfWildcard(wanted, error);
    if (socket.get() >= 0) {
      listener.sockets.push_back(std::move(socket));
    } else if (!IsNotOnThisMachine(error)) {
      return failure();
    }
  }
  if (listener.sockets.empty()) return failure();
  if (!is_unix) listener.address = WithPort(address, ntohs(first_port()));
  return listener;
}

void Listener::Unlink() const {
  if (is_activated || !IsUnixAddress(address)) return;
  for (const SocketAddress& file : Resolve(address)) RemoveSocketFile(file);
}

absl::StatusOr<std::string> AddressOfListening(int socket) {
  const auto option = [socket](int name) {
    int value = 0;
    socklen_t size = sizeof(value);
    getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
  };
  if (option(SO_ACCEPTCONN) == 0 || option(SO_TYPE) != SOCK_STREAM)
    return Invalid("it is not a stream socket that listens");
  SocketAddress bound = BoundAddressOf(socket);
  if (bound.family() == AF_UNIX) {
    const std::string path = As<sockaddr_un>(bound).sun_path;
    if (path.empty()) return Invalid("it has no path");
    return "unix:" + path;
  }
  std::array<char, NI_MAXHOST> host{};
  if (getnameinfo(bound.get(), bound.size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) !=
      0)
    return Invalid("it has neither a path nor an IP address");
  const std::string name = host.data();
  return (bound.family() == AF_INET6 ? "[" + name + "]:" : name + ":") +
         std::to_string(ntohs(PortOf(bound)));
}

}  // namespace kerf
