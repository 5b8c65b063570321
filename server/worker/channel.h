#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"

// The sockets between kerfd and a child. ABORTED means that the other side has gone.
namespace kerf::channel {

// Where a child finds its control socket.
inline constexpr int kControlFd = 3;

// A child that another process sends a fatal signal exits with this plus the signal's number.
inline constexpr int kExitOnOutsideSignal = 192;

// A datagram on the control socket.
struct Control {
  enum class Kind : uint8_t {
    kCall,     // With a socket, on which one request comes and its response goes.
    kLane,     // With a lane's socket and its memory.
    kRelease,  // Of `executable`.
  };

  Kind kind = Kind::kCall;
  uint64_t executable = 0;
};

// Asked every few milliseconds while the other side is not ready. An error ends the wait.
using KeepWaiting = std::function<absl::Status()>;

// `type` is SOCK_STREAM or SOCK_SEQPACKET.
absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> SocketPair(int type);

absl::Status SendControl(int socket, Control control, std::span<const int> descriptors,
                         const KeepWaiting& keep_waiting);
absl::StatusOr<Control> ReceiveControl(int socket, std::vector<FileDescriptor>& descriptors);

// On a call's socket. Without `keep_waiting`, they wait for as long as it takes.
absl::Status Send(int socket, std::string_view message, const KeepWaiting& keep_waiting = nullptr);
absl::StatusOr<std::string> Receive(int socket, const KeepWaiting& keep_waiting = nullptr);

}  // namespace kerf::channel
