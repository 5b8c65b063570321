#include "server/rpc/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <chrono>
#include <span>

namespace kerf {
namespace {

// The connection stays in the queue, so without a pause the thread would spin.
constexpr std::chrono::milliseconds kPauseWhenOutOfDescriptors(50);

}  // namespace

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Start(const Listener& listener, Adopt adopt) {
  FileDescriptor stop(eventfd(0, EFD_CLOEXEC));
  if (stop.get() < 0) return absl::ErrnoToStatus(errno, "cannot accept connections");
  return std::unique_ptr<Acceptor>(new Acceptor(listener, std::move(adopt), std::move(stop)));
}

Acceptor::Acceptor(const Listener& listener, Adopt adopt, FileDescriptor stop)
    : adopt_(std::move(adopt)),
      stop_(std::move(stop)),
      thread_([this, &listener] { Run(listener); }) {}

Acceptor::~Acceptor() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Acceptor::Run(const Listener& listener) const {
  std::vector<pollfd> watched = {{.fd = stop_.get(), .events = POLLIN}};
  for (const FileDescriptor& socket : listener.sockets)
    watched.push_back({.fd = socket.get(), .events = POLLIN});
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
    for (const pollfd& socket : std::span(watched).subspan(1)) {
      if (socket.revents != 0) AcceptOne(socket.fd);
    }
  }
}

void Acceptor::AcceptOne(int socket) const {
  SocketAddress peer{.size = sizeof(sockaddr_storage)};
  FileDescriptor connection(accept4(socket, reinterpret_cast<sockaddr*>(&peer.storage), &peer.size,
                                    SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (connection.get() < 0) {
    // Another process that has the socket may have been first.
    if (errno != EAGAIN && errno != ECONNABORTED)
      std::this_thread::sleep_for(kPauseWhenOutOfDescriptors);
    return;
  }
  const int yes = 1;
  setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
  adopt_(std::move(connection), peer);
}

}  // namespace kerf
