#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"

namespace kerf {

// The sockets that listen on an address: one for each that its host resolves to.
struct Listener {
  // 0.0.0.0 and [::] both take IPv4 and IPv6, as far as the machine has them. Port 0 takes any that
  // is free. `flag` names the setting in errors.
  static absl::StatusOr<Listener> Open(const std::string& address, std::string_view flag);

  // Removes a Unix socket's file, if kerf has made it.
  void Unlink() const;

  std::vector<FileDescriptor> sockets;
  // With the port that it got.
  std::string address;
  // Whether systemd has opened it, and keeps it open.
  bool is_activated = false;
};

// The address of a socket that listens, as users write it.
absl::StatusOr<std::string> AddressOfListening(int socket);

}  // namespace kerf
