#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/options.h"
#include "server/tenant/deployer.h"
#include "server/tenant/garbage_collector.h"
#include "server/tenant/promoter.h"

namespace kerf {

// All that the server has for one tenant, and the lookups that need several of its parts.
// Thread-safe.
class Tenant {
 public:
  // What all tenants use. It must outlive them, and they must outlive the runtime's loads.
  struct Shared {
    const Config& config;
    std::span<const BackendInfo> backends;
    Compiler& compiler;
    Runtime& runtime;
    Metrics& metrics;
    // May be null.
    ChangeJournal* journal = nullptr;
    GarbageCollector::Policy policy;
    // Whether a version must also load before it is ready.
    bool runs = true;
  };

  // Reads nothing yet. `records` is over `store`.
  Tenant(std::string name, std::unique_ptr<const Store> store, std::unique_ptr<RecordStore> records,
         const Shared& shared);

  // `weights` are the host's, by name and each with its digest. The reason MISSING_WEIGHT means
  // that the store lacks one.
  absl::StatusOr<Usage::Lease> Acquire(const std::string& payload,
                                       std::span<const WeightInfo> weights, bool only_if_registered,
                                       const Cancelled& cancelled);

  // An empty `id` finds the latest. Null if that would take a look at the disk or the bucket.
  std::shared_ptr<const Version> FindKnown(const GraphName& name, std::string_view id) const;
  // The same with that look. NOT_FOUND says what is missing.
  absl::StatusOr<std::shared_ptr<const Version>> Find(const GraphName& name, std::string_view id,
                                                      const Cancelled& cancelled);

  // Whether a run would have all that it needs.
  bool CanRun(const Version& version);
  absl::StatusOr<std::vector<Digest>> FindMissingWeights(std::span<const Digest> digests);
  // See ListGraphsResponse.shared_bytes.
  int64_t SharedBytes() const;

  // These return the bytes that they freed on disk.
  absl::StatusOr<int64_t> Delete(const std::string& model_id);
  absl::StatusOr<int64_t> DeleteRevision(const std::string& model_id, int64_t number);
  // For each SwitchInterval.
  void FollowSwitches();
  // For each sync interval.
  absl::Status Sync();
  // Finishes the recent transforms whose weights another process or replica has received.
  void FinishRecentPending();

  const std::string& name() const { return name_; }
  const Store& store() const { return *store_; }
  NameIndex& names() { return names_; }
  Usage& usage() { return usage_; }
  GraphLoader& loader() { return loader_; }
  Deployer& deployer() { return deployer_; }
  Promoter& promoter() { return promoter_; }
  CallStats& stats() { return stats_; }
  GarbageCollector& collector() { return collector_; }
  Semaphore& calls() { return calls_; }

 private:
  bool AreAllInGraphs(std::span<const Digest> weights);
  void PruneStats();

  const std::string name_;
  const std::unique_ptr<const Store> store_;
  const std::unique_ptr<RecordStore> records_;
  NameIndex names_;
  Usage usage_;
  GraphLoader loader_;
  Deployer deployer_;
  CallStats stats_;
  Promoter promoter_;
  GarbageCollector collector_;
  Semaphore calls_;
  std::atomic<bool> store_is_unreachable_ = false;  // At the last sync.
};

}  // namespace kerf
