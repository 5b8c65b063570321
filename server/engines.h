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
  // lacks a weight.
  absl::StatusOr<Resident> Build(const Version& version, const Store& store,
                                 const std::function<void(int64_t)>& make_room);

  void RetireWorkers(std::chrono::seconds idle) { pool_.Retire(idle); }
  // Cancels the builds, now and later.
  void Stop();

 private:
  using Compile = std::function<absl::Status(std::span<const std::string>)>;

  Engines(const ServerLimits& limits, Metrics& metrics)
      : limits_(limits), metrics_(metrics), pool_(limits.compiles, limits.queue) {}

  absl::Status WithWeights(const Version& version, const Store& store, const Compile& compile);
  absl::Status Explain(const Version& version, const absl::Status& failure) const;

  const ServerLimits& limits_;
  Metrics& metrics_;
  WorkerPool pool_;
  Watcher watcher_;
  std::vector<std::unique_ptr<BackendHost>> hosts_;
  std::vector<const Backend*> backends_;
};

}  // namespace kerf
