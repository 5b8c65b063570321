#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

// Addresses as users write them: HOST:PORT, [IPV6]:PORT or unix:PATH.
namespace kerf {

inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7450";

struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  // Whether only this machine can reach it.
  bool is_local() const;

  sockaddr_storage storage{};
  socklen_t size = 0;
};

bool IsUnixAddress(std::string_view address);
// Whether it has one of the three forms. Asks no name server.
bool IsWellFormedAddress(std::string_view address);
// Empty if the address is malformed or its host is not known.
std::vector<SocketAddress> Resolve(std::string_view address);
// The name that the server's certificate must have: "localhost" for a Unix socket.
std::string HostOf(std::string_view address);

// A HOST:PORT with another port.
std::string WithPort(std::string_view address, int port);

}  // namespace kerf
