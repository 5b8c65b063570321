#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "core/base/digest.h"
#include "core/base/mutex.h"

namespace kerf {

// The cache's lower level: compiled graphs by fingerprint. Thread-safe. Graphs stay until the cache
// is destroyed.
class GraphCache {
 public:
  using Handle = std::shared_ptr<const CompiledGraph>;
  using Build = std::function<absl::StatusOr<Handle>()>;
  // Counts as a lease on a graph for as long as a copy of it lives. Must not outlive the cache.
  using Lease = std::shared_ptr<void>;

  struct State {
    bool compiled = false;
    int leases = 0;
  };

  // Concurrent callers of one fingerprint share one build, which runs with no lock held. A failure
  // goes to all of them, and is not kept.
  absl::StatusOr<Handle> GetOrBuild(const Digest& fingerprint, const Build& build)
      KERF_EXCLUDES(mutex_);

  Lease TakeLease(const Digest& fingerprint) KERF_EXCLUDES(mutex_);

  State StateOf(const Digest& fingerprint) const KERF_EXCLUDES(mutex_);
  int CompiledCount() const KERF_EXCLUDES(mutex_);
  int LeaseCount() const KERF_EXCLUDES(mutex_);

 private:
  using Pending = std::shared_future<absl::StatusOr<Handle>>;

  mutable Mutex mutex_;
  // A fingerprint is in at most one of these two.
  std::map<Digest, Pending> building_ KERF_GUARDED_BY(mutex_);
  std::map<Digest, Handle> compiled_ KERF_GUARDED_BY(mutex_);
  std::map<Digest, int> leases_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
