#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/backend.h"
#include "server/config.h"
#include "server/graph_cache.h"
#include "server/store/store.h"

namespace kerf {

class Watcher;
class WorkerPool;

// What it takes to get one graph into memory.
struct BuildJob {
  const Graph& graph;
  const Digest& fingerprint;
  const Store& store;
  // Runs `compile` on the paths of the graph's weights, and sees to all that comes with a real
  // compile.
  std::function<absl::Status(
      const std::function<absl::Status(std::span<const std::string>)>& compile)>
      with_weights;
  // Whether the server is stopping.
  Cancelled cancelled;
};

// A backend, and where its graphs are compiled and live. Thread-safe.
class BackendHost {
 public:
  virtual ~BackendHost() = default;

  virtual const Backend& backend() const = 0;
  virtual absl::StatusOr<Resident> Build(const BuildJob& job) = 0;
  // Cancels the builds, now and later.
  virtual void Stop() {}
};

// The library is loaded into this process, and its graphs run here. They are compiled in `pool` and
// saved in the store. `pool`, `watcher` and `limits` must outlive the host.
absl::StatusOr<std::unique_ptr<BackendHost>> HostInProcess(const Config::Backend& backend,
                                                           const ServerLimits& limits,
                                                           WorkerPool& pool, Watcher& watcher);

// The library and its graphs live in one child process. When that ends, the next call starts
// another, and graphs are compiled again.
absl::StatusOr<std::unique_ptr<BackendHost>> HostInChild(const Config::Backend& backend,
                                                         const ServerLimits& limits);

// An estimate of what a graph takes in memory besides its weights.
inline int64_t StructureBytes(const Graph& graph) {
  return (int64_t{64} << 10) + (int64_t{4096} * graph.node_count());
}

}  // namespace kerf
