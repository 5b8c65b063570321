#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "client/transport/connection.h"
#include "client/transport/lease.h"
#include "client/transport/messages.h"
#include "client/transport/settings.h"

namespace kerf::transport {

// A lease on a graph in kerfd. Thread-safe, and usable in a forked child.
//
// While the server is away, calls keep trying for the settings' timeout. They throw RpcError. A
// lease that ends is acquired again in the background, or by the next run if that comes first.
class RemoteGraph {
 public:
  // Hashes `weights`, uploads those that the server lacks, and acquires the graph. Keeps no weight.
  RemoteGraph(Settings settings, std::string_view payload, std::span<const TensorView> weights,
              RunTimeout run_timeout = RunTimeout());
  // Does not wait for the server.
  ~RemoteGraph();
  RemoteGraph(const RemoteGraph&) = delete;
  RemoteGraph& operator=(const RemoteGraph&) = delete;

  // In the graph's order.
  std::vector<std::string> InputNames() const { return lease_->model()->inputs; }

  // Lends each output to `sink`, in the graph's order.
  void Run(std::span<const TensorView> inputs, const std::function<void(const TensorView&)>& sink);

 private:
  Call Start(std::string_view method) const;
  void UploadMissing(std::span<const HashedWeight> weights) const;
  void Reacquire(Deadline deadline);
  std::string Infer(std::span<const TensorView> inputs, Deadline deadline) const;

  const Settings settings_;
  const RunTimeout run_timeout_;
  std::string affinity_;
  std::shared_ptr<Lease> lease_;
};

}  // namespace kerf::transport
