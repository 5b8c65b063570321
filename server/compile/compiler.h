#pragma once

#include <functional>
#include <optional>

#include "artifact/manifest.h"
#include "server/common/config.h"
#include "server/common/metrics.h"
#include "server/names/version.h"
#include "server/runtime/loadable.h"
#include "server/scheduling/semaphore.h"
#include "server/store/store.h"
#include "server/store/watcher.h"
#include "server/worker/pool.h"

namespace kerf {

// Asks a worker about each configured backend. With `warm_up`, that worker also starts them.
absl::StatusOr<std::vector<BackendInfo>> DescribeBackends(const Config& config, WorkerPool& pool,
                                                          bool warm_up);

// The way from an executable to its files: an artifact on disk, one in the bucket, or a compile.
// Thread-safe.
class Compiler {
 public:
  struct Job {
    const Executable& executable;
    const Store& store;
    const std::string& tenant;
    // Asked before a compile, for the metrics.
    std::function<std::string_view()> cause;
    const LoadFiles& load;
  };

  // All four must outlive the compiler. Without a watcher, it can only precompile.
  Compiler(const Config& config, WorkerPool& pool, Watcher* watcher, Metrics& metrics)
      : limits_(config.limits),
        pool_(pool),
        watcher_(watcher),
        metrics_(metrics),
        compiles_("compiles", limits_.compiles, {limits_.queue, config.tenants.queue},
                  metrics.QueueObserver("compiles")) {}

  // A Loadable's `obtain`. The reason MISSING_WEIGHT means that the store lacks one.
  absl::Status Obtain(const Job& job);
  // For a process that runs nothing: leaves the artifact in the store, and does not call job.load.
  absl::Status Precompile(const Job& job);

  // Also for a compile of another kind, which counts against the same limit.
  absl::StatusOr<Semaphore::Permit> TakeTurn(const std::string& tenant, const Cancelled& cancelled);

  int64_t waiting() const { return compiles_.waiting(); }

 private:
  // Where the artifact was found. Nothing if it was compiled.
  using Origin = std::optional<Tier>;

  absl::StatusOr<Origin> FindOrCompile(const Job& job);
  // NOT_FOUND if the tier has no artifact that is of use.
  absl::StatusOr<Origin> LoadFrom(Tier tier, const Job& job, const ArtifactId& id);
  absl::StatusOr<Origin> CompileArtifact(const Job& job, const ArtifactId& id);
  // Returns the memory that the artifact takes besides its files.
  absl::StatusOr<int64_t> CompileInto(const std::filesystem::path& folder, const Job& job);
  absl::StatusOr<Origin> CompileInRunner(const Job& job);
  // Measures its memory first, unless `manifest` has that. `mark` is from before its parts were
  // checked.
  absl::Status LoadArtifact(const Job& job, Manifest& manifest, uint64_t mark);
  // Calls `compile` with the weights on disk, and sees to all that comes with a real compile.
  absl::Status WithWeights(const Job& job,
                           const std::function<absl::Status(const worker::v1::Source&)>& compile);
  absl::Status Explain(const Executable& executable, const absl::Status& failure) const;
  Cancelled Stopping() const {
    return [this] { return pool_.stopped(); };
  }

  const ServerLimits& limits_;
  WorkerPool& pool_;
  Watcher* const watcher_;
  Metrics& metrics_;
  Semaphore compiles_;
};

}  // namespace kerf
