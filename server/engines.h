#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/config.h"
#include "server/graph_cache.h"
#include "server/metrics.h"
#include "server/store/watcher.h"
#include "server/version.h"
#include "server/workers/host.h"
#include "server/workers/pool.h"

namespace kerf {

// The configured backends, and the way from a version to its graph in memory. Thread-safe.
class Engines {
 public:
  // Both must outlive the result.
  static absl::StatusOr<std::unique_ptr<Engines>> Load(const Config& config, Metrics& metrics);

  // In order of priority.
  std::span<const Backend* const> backends() const { return backends_; }

  // Loads the version's artifact, or else compiles it. FAILED_PRECONDITION means that the store
  // lacks a weight. `cause` is asked before a compile, for the metrics.
  absl::StatusOr<Resident> Build(const Version& version, const Store& store,
                                 const std::function<std::string()>& cause);
  int64_t waiting() const { return compiles_.waiting(); }

  void RetireWorkers(std::chrono::seconds idle) { pool_.Retire(idle); }
  // Cancels the builds, now and later.
  void Stop();

 private:
  using Compile = std::function<absl::Status(std::span<const std::string>)>;

  Engines(const ServerLimits& limits, Metrics& metrics)
      : limits_(limits),
        metrics_(metrics),
        compiles_("compiles", limits.compiles, limits.queue, metrics.QueueObserver("compiles")),
        pool_(limits.compiles, 0) {}

  absl::Status WithWeights(const Version& version, const Store& store, const Compile& compile);
  absl::Status Explain(const Version& version, const absl::Status& failure) const;

  const ServerLimits& limits_;
  Metrics& metrics_;
  std::atomic<bool> stopped_ = false;
  Gate compiles_;
  WorkerPool pool_;  // For those that have passed that gate.
  Watcher watcher_;
  std::vector<std::unique_ptr<BackendHost>> hosts_;
  std::vector<const Backend*> backends_;
};

}  // namespace kerf
