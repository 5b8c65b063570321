#include "server/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/cancel.h"
#include "base/status.h"

namespace kerf::channel {
namespace {

constexpr size_t kMostDescriptors = 2;
// Protobuf serializes no more.
constexpr uint64_t kMostMessageBytes = INT32_MAX;

struct Datagram {
  Datagram() = default;
  Datagram(const Datagram&) = delete;
  Datagram& operator=(const Datagram&) = delete;

  std::array<uint64_t, 2> words{};
  iovec data{words.data(), sizeof(words)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> attached{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = attached.data(),
                .msg_controllen = attached.size()};
};

// Repeats `step`, which sends or receives without blocking, until it has moved `size` bytes.
absl::Status Transfer(int socket, int16_t event, size_t size, const KeepWaiting& keep_waiting,
                      const std::function<ssize_t(size_t done)>& step) {
  const int timeout = keep_waiting ? static_cast<int>(kCancelPollInterval.count()) : -1;
  for (size_t done = 0; done < size;) {
    const ssize_t moved = step(done);
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
      return absl::AbortedError("the other process has gone");
    if (moved > 0) {
      done += moved;
      continue;
    }
    pollfd waiting{socket, event, 0};
    if (poll(&waiting, 1, timeout) == 0) KERF_RETURN_IF_ERROR(keep_waiting());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> SocketPair(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return absl::ErrnoToStatus(errno, "cannot reach a worker");
  return std::pair(FileDescriptor(ends[0]), FileDescriptor(ends[1]));
}

absl::Status SendControl(int socket, Control control, std::span<const int> descriptors,
                         const KeepWaiting& keep_waiting) {
  Datagram datagram;
  datagram.words = {static_cast<uint64_t>(control.kind), control.executable};
  if (descriptors.empty()) {
    datagram.header.msg_controllen = 0;
  } else {
    cmsghdr* attached = CMSG_FIRSTHDR(&datagram.header);
    attached->cmsg_level = SOL_SOCKET;
    attached->cmsg_type = SCM_RIGHTS;
    attached->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(attached), descriptors.data(), descriptors.size_bytes());
  }
  return Transfer(socket, POLLOUT, 1, keep_waiting, [&](size_t /*done*/) {
    return sendmsg(socket, &datagram.header, MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

absl::StatusOr<Control> ReceiveControl(int socket, std::vector<FileDescriptor>& descriptors) {
  Datagram datagram;
  KERF_RETURN_IF_ERROR(Transfer(socket, POLLIN, 1, nullptr, [&](size_t /*done*/) {
    return recvmsg(socket, &datagram.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  }));
  if (const cmsghdr* attached = CMSG_FIRSTHDR(&datagram.header)) {
    for (size_t at = 0; CMSG_LEN(at) < attached->cmsg_len; at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(attached) + at, sizeof(descriptor));
      descriptors.emplace_back(descriptor);
    }
  }
  return Control{static_cast<Control::Kind>(datagram.words[0]), datagram.words[1]};
}

// A message is its size and its bytes.
absl::Status Send(int socket, std::string_view message, const KeepWaiting& keep_waiting) {
  const uint64_t size = message.size();
  for (const std::string_view bytes :
       {std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), message}) {
    KERF_RETURN_IF_ERROR(Transfer(socket, POLLOUT, bytes.size(), keep_waiting, [&](size_t done) {
      return send(socket, &bytes[done], bytes.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL);
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Receive(int socket, const KeepWaiting& keep_waiting) {
  const auto fill = [&](char* buffer, size_t size) {
    return Transfer(socket, POLLIN, size, keep_waiting, [&](size_t done) {
      return recv(socket, buffer + done, size - done, MSG_DONTWAIT);
    });
  };
  uint64_t size = 0;
  KERF_RETURN_IF_ERROR(fill(reinterpret_cast<char*>(&size), sizeof(size)));
  if (size > kMostMessageBytes) return absl::InternalError("a worker's message is malformed");
  std::string message(size, '\0');
  KERF_RETURN_IF_ERROR(fill(message.data(), size));
  return message;
}

}  // namespace kerf::channel
