#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "client/transport/connection.h"
#include "client/transport/messages.h"
#include "client/transport/settings.h"

namespace kerf::transport {

// A lease on a graph in kerfd. Thread-safe, and usable in a forked child.
//
// While the server is away, calls keep trying for the settings' timeout, and acquire the graph
// again when it is back. They throw RpcError.
class RemoteGraph {
 public:
  // Hashes `weights`, uploads those that the server lacks, and acquires the graph. Keeps no weight.
  RemoteGraph(Settings settings, std::string_view payload, std::span<const TensorView> weights);

  // In the graph's order.
  std::vector<std::string> InputNames() const { return lease_.load()->model.inputs; }

  // Lends each output to `sink`, in the graph's order.
  void Run(std::span<const TensorView> inputs, const std::function<void(const TensorView&)>& sink);

 private:
  struct Lease {
    std::unique_ptr<Call> stream;
    ModelVersion model;
  };

  Call Start(std::string_view method) const;
  void UploadMissing(std::span<const HashedWeight> weights) const;
  std::shared_ptr<const Lease> Acquire();

  const Settings settings_;
  std::string affinity_;
  std::string acquire_request_;
  std::atomic<std::shared_ptr<const Lease>> lease_;
};

}  // namespace kerf::transport
