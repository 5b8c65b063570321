#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "base/address.h"
#include "server/rpc/listener.h"

namespace kerf {

// Takes a listener's connections on a thread of its own, until it is destroyed. The sockets stay
// open then, so that another process can go on with the connections that wait.
class Acceptor {
 public:
  // Must not block.
  using Adopt = std::function<void(FileDescriptor connection, const SocketAddress& peer)>;

  // `listener` must outlive the acceptor.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Start(const Listener& listener, Adopt adopt);
  ~Acceptor();
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

 private:
  Acceptor(const Listener& listener, Adopt adopt, FileDescriptor stop);

  void Run(const Listener& listener) const;
  void AcceptOne(int socket) const;

  const Adopt adopt_;
  const FileDescriptor stop_;
  std::thread thread_;
};

}  // namespace kerf
