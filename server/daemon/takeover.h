#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/daemon/listeners.h"
#include "server/service.h"

// How a new kerfd gets the sockets of a running one, and learns what to load. They meet on an
// abstract socket that is named after the store and the gRPC address, and must be of one user.
namespace kerf::takeover {

// The running kerfd's side.
class Outgoing {
 public:
  // Fails if another process has the name.
  static absl::StatusOr<Outgoing> Listen(const Service& service, const std::string& address);

  // Becomes readable when there is work for Proceed.
  int socket() const { return has_successor() ? successor_.get() : listener_.get(); }
  // Whether another process has got the sockets, and lives.
  bool has_successor() const { return successor_.get() >= 0; }
  // Makes an offer to a kerfd that has connected, or reads its answer. True once that one serves,
  // and the name is free for it. After a failure, another can try.
  absl::StatusOr<bool> Proceed(Service& service, const Addresses& flags,
                               const Listeners& listeners);

 private:
  FileDescriptor listener_;
  FileDescriptor successor_;
};

// The new kerfd's side. If it is destroyed before it completes, the running one goes on.
class Incoming {
 public:
  // Nothing if no kerfd runs there. Adds the sockets that `flags` ask for to `listeners`.
  static absl::StatusOr<std::optional<Incoming>> Connect(const Service& service,
                                                         const Addresses& flags,
                                                         Listeners& listeners);

  // Those that the running one has in memory. One that fails is logged, and left to its next call.
  void LoadGraphs(Service& service) const;
  // Tells the running one to stop, and waits until it takes no more connections.
  void Complete() const;

 private:
  struct Graph {
    std::string tenant;
    std::string name;
    std::string version;
  };

  FileDescriptor connection_;
  std::vector<Graph> graphs_;
};

}  // namespace kerf::takeover
