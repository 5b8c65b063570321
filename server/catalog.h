#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/options.h"
#include "server/engines.h"
#include "server/gate.h"
#include "server/graph_cache.h"
#include "server/registry.h"
#include "server/store/collect.h"
#include "server/store/sweep.h"

namespace kerf {

// The graphs that a server offers to one tenant: names lead to versions, versions to compiled
// graphs, and the store backs both. Thread-safe.
class Catalog {
 public:
  // What all tenants use. It must outlive their catalogs, and those must outlive the cache's
  // builds.
  struct Shared {
    const Config& config;
    Volume& volume;
    Engines& engines;
    GraphCache& graphs;
    Gate& runs;
    Metrics& metrics;
    Bucket* bucket = nullptr;
  };

  struct Acquired {
    std::shared_ptr<const Version> version;
    // Keeps the graph in memory and the version usable, even if its model is deleted.
    std::shared_ptr<void> lease;
  };

  Catalog(const std::string& tenant, Shared shared);

  // Records the partitions, all at once. With `compile`, first compiles those whose weights the
  // store holds. Returns, for each, what has changed since the latest version of its name.
  absl::StatusOr<std::vector<std::vector<std::string>>> Register(
      std::span<const Registration> partitions, const std::vector<std::string>& options,
      bool compile, const Cancelled& cancelled);

  // `weights` are the host's, by name and each with its digest. FAILED_PRECONDITION means that the
  // store lacks one.
  absl::StatusOr<Acquired> Acquire(const std::string& payload, std::span<const WeightInfo> weights,
                                   bool only_if_registered, const Cancelled& cancelled);

  // An empty `id` finds the latest. NOT_FOUND says what is missing.
  absl::StatusOr<std::shared_ptr<const Version>> Find(const GraphName& name, std::string_view id)
      KERF_EXCLUDES(mutex_);

  // Checks the inputs against the version's types and bounds, gets the graph into memory, and
  // returns the outputs in the order of the version's signature.
  absl::StatusOr<std::vector<Tensor>> Run(const std::shared_ptr<const Version>& version,
                                          std::span<const TensorView> inputs,
                                          const Cancelled& cancelled);

  // Whether Run has all that it needs.
  bool CanRun(const Version& version) const;
  GraphCache::State StateOf(const Version& version) const {
    return shared_.graphs.StateOf(KeyOf(version.fingerprint));
  }
  // See ListGraphsResponse.shared_bytes.
  int64_t SharedBytes() const;

  absl::StatusOr<std::vector<Digest>> FindMissingWeights(std::span<const Digest> digests) const;

  // Returns the bytes that it freed on disk.
  absl::StatusOr<int64_t> Delete(const std::string& model_id);
  // The figures are the bucket's, if there is one.
  absl::StatusOr<Swept> CollectGarbage(std::chrono::seconds grace);
  // Catches up with all the names of other processes and replicas.
  absl::Status PullAll();
  // The upkeep that needs no network.
  absl::Status Tend() KERF_EXCLUDES(mutex_);
  // Catches up with other replicas on the models that this one has, and applies the retention.
  absl::Status FollowBucket();

  Registry& registry() { return registry_; }
  const Store& store() const { return store_; }

 private:
  using VersionKey = std::pair<GraphName, std::string>;

  // Tenants share no graph, so that one cannot learn what another has.
  Digest KeyOf(const Digest& fingerprint) const {
    return tenant_.empty() ? fingerprint
                           : Hasher().Field(tenant_).Field(fingerprint.hex()).Finish();
  }
  absl::StatusOr<Registry::Entry> Resolve(const std::string& payload,
                                          std::span<const WeightInfo> weights,
                                          bool only_if_registered);
  absl::Status CompileIfStored(const Version& version, const Cancelled& cancelled);
  absl::StatusOr<GraphCache::Handle> GraphOf(const Version& version, const Cancelled& cancelled);
  absl::StatusOr<Resident> Build(const Version& version) KERF_EXCLUDES(mutex_);
  std::vector<std::string> ExplainMiss(const Registry::Entry& entry) const;
  std::string CauseOfCompile(const Version& version) const;
  std::shared_ptr<const Version> LeasedVersion(const VersionKey& key) const KERF_EXCLUDES(mutex_);
  // Pulls, and applies the retention.
  absl::StatusOr<Registry::Released> Update(Mirror::Models models);
  // Collects what `released` has, unless it is an error.
  absl::Status Release(absl::StatusOr<Registry::Released> released);
  std::set<std::string> Fingerprints() const;
  bool IsInUse(const Digest& digest) KERF_EXCLUDES(mutex_);
  absl::StatusOr<int64_t> Collect(Collection collection);
  void MakeRoom(int64_t bytes);

  const std::string tenant_;
  const Shared shared_;
  const Store store_;
  Registry registry_;
  mutable Mutex mutex_;
  std::map<VersionKey, std::weak_ptr<const Version>> leased_ KERF_GUARDED_BY(mutex_);
  std::list<const Version*> building_ KERF_GUARDED_BY(mutex_);
  std::atomic<bool> bucket_is_down_ = false;  // When it was last followed.
};

}  // namespace kerf
