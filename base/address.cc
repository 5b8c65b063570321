#include "base/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <charconv>
#include <cstring>
#include <optional>

namespace kerf {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

std::optional<SocketAddress> UnixSocket(std::string_view address) {
  std::string_view path = address.substr(kUnixPrefix.size());
  if (path.starts_with("///")) path.remove_prefix(2);
  sockaddr_un socket{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(socket.sun_path)) return std::nullopt;
  path.copy(socket.sun_path, path.size());
  SocketAddress result{.size = sizeof(socket)};
  std::memcpy(&result.storage, &socket, sizeof(socket));
  return result;
}

std::optional<std::pair<std::string, std::string>> HostAndPort(std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = address.substr(0, colon);
  const std::string_view port = address.substr(colon + 1);
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
  if (error != std::errc() || end != port.end() || host.empty()) return std::nullopt;
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":/ ") != std::string_view::npos) {
    return std::nullopt;
  }
  return std::pair(std::string(host), std::string(port));
}

}  // namespace

bool SocketAddress::is_local() const {
  if (family() == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(get())->sin_addr.s_addr) >> 24 == 127;
  }
  if (family() == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(get())->sin6_addr);
  }
  return family() == AF_UNIX;
}

bool IsUnixAddress(std::string_view address) { return address.starts_with(kUnixPrefix); }

bool IsWellFormedAddress(std::string_view address) {
  return IsUnixAddress(address) ? UnixSocket(address).has_value()
                                : HostAndPort(address).has_value();
}

std::vector<SocketAddress> Resolve(std::string_view address) {
  std::vector<SocketAddress> resolved;
  if (IsUnixAddress(address)) {
    if (const auto socket = UnixSocket(address)) resolved.push_back(*socket);
    return resolved;
  }
  const auto parts = HostAndPort(address);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (!parts || getaddrinfo(parts->first.c_str(), parts->second.c_str(), &hints, &list) != 0) {
    return resolved;
  }
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& socket = resolved.emplace_back(SocketAddress{.size = entry->ai_addrlen});
    std::memcpy(&socket.storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(list);
  return resolved;
}

std::string HostOf(std::string_view address) {
  const auto parts = IsUnixAddress(address) ? std::nullopt : HostAndPort(address);
  return parts ? parts->first : "localhost";
}

std::string WithPort(std::string_view address, int port) {
  return std::string(address.substr(0, address.rfind(':') + 1)) + std::to_string(port);
}

}  // namespace kerf
