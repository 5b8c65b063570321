#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

// The runtime client lives in other people's processes. It speaks gRPC through nghttp2 and upb,
// because gRPC's and protobuf's C++ libraries clash with the host's and do not survive a fork.
namespace kerf::transport {

// The gRPC status codes that the client acts on.
enum class Code : uint8_t {
  kOk = 0,
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
  // Not gRPC's: the server has not even answered pings.
  kKeepaliveTimeout = 255,
};

// From the trailers of an error. Proxies and kerfd 0.1 send neither.
struct ErrorDetails {
  std::string request_id;
  // Such as MISSING_WEIGHT. Not every error has one.
  std::string reason;
};

// Its message is for people. Code decides on the rest.
class RpcError : public std::runtime_error {
 public:
  RpcError(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  // The server's own answer.
  RpcError(Code code, const std::string& message, ErrorDetails details)
      : std::runtime_error(message),
        code_(code),
        details_(std::make_shared<const ErrorDetails>(std::move(details))) {}

  Code code() const { return code_; }
  // Whether it is the server's own answer, and no fault on the way there.
  bool from_server() const { return details_ != nullptr; }
  ErrorDetails details() const { return details_ ? *details_ : ErrorDetails(); }

 private:
  Code code_;
  std::shared_ptr<const ErrorDetails> details_;  // Copying an exception must not throw.
};

inline RpcError DeadlinePassed() {
  return {Code::kDeadlineExceeded,
          "the run took longer than KERF_RUN_TIMEOUT or kerf.run_timeout allows"};
}

}  // namespace kerf::transport
