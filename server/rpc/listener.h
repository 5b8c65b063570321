#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"

namespace kerf {

// A socket that listens.
struct Listener {
  // 0.0.0.0 and [::] both take IPv4 and IPv6, as far as the machine has them. Port 0 takes any that
  // is free. `flag` names the setting in errors.
  static absl::StatusOr<Listener> Open(const std::string& address, std::string_view flag);

  FileDescriptor socket;
  // With the port that it got.
  std::string address;
};

bool SomeoneListensOn(const std::string& unix_address);

}  // namespace kerf
