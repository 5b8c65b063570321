#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

// The runtime client lives in other people's processes. It speaks gRPC through nghttp2 and upb,
// because gRPC's and protobuf's C++ libraries clash with the host's and do not survive a fork.
namespace kerf::transport {

// The gRPC status codes that the client acts on.
enum class Code : uint8_t {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kNotFound = 5,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
  // Not gRPC's: the server has not even answered pings.
  kKeepaliveTimeout = 255,
};

class RpcError : public std::runtime_error {
 public:
  RpcError(Code code, const std::string& message, bool from_server = false)
      : std::runtime_error(message), code_(code), from_server_(from_server) {}

  Code code() const { return code_; }
  // Whether it is the server's own answer, and no fault on the way there.
  bool from_server() const { return from_server_; }

 private:
  Code code_;
  bool from_server_;
};

}  // namespace kerf::transport
