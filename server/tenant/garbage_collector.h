#pragma once

#include <chrono>

#include "server/store/collect.h"
#include "server/tenant/graph_loader.h"

namespace kerf {

// Ends a tenant's old versions, and removes the files that no version needs. Thread-safe.
class GarbageCollector {
 public:
  struct Policy {
    // 0 keeps versions until they are deleted.
    std::chrono::seconds retention;
    // How often servers call Sync.
    std::chrono::seconds sync_interval;
    // Nothing expires this soon after the start, while clients take their leases again.
    std::chrono::seconds start_up;
  };

  // All must outlive the collector.
  GarbageCollector(const Store& store, NameIndex& names, Usage& usage, GraphLoader& loader,
                   Policy policy)
      : store_(store), names_(names), usage_(usage), loader_(loader), policy_(policy) {}

  // Catches up with the record store, tells it what is in use, and applies the retention.
  absl::Status Sync();
  // Calls `remove`, and then removes the files that only the records which have gone needed.
  // Returns their bytes.
  absl::StatusOr<int64_t> CollectAfter(const std::function<absl::Status()>& remove);
  // All that `kerf gc` does. The figures are the bucket's, if there is one.
  absl::StatusOr<Swept> CollectAll(std::chrono::seconds grace);

  Share ShareInMakingRoom();

 private:
  absl::Status MarkUsed(const Usage::Versions& used);
  absl::Status Expire(RecordStore::Scope scope);
  absl::Status RemoveIfUnused(const History& history, const Record& record,
                              std::chrono::nanoseconds lifetime);
  // How long it must have gone unused to end. Nothing if it stays.
  std::optional<std::chrono::nanoseconds> LifetimeOf(const History& history,
                                                     const Record& record) const;
  std::chrono::nanoseconds MarkInterval() const;
  std::set<std::string> Needed() const;
  absl::StatusOr<int64_t> Collect(Collection collection);

  const Store& store_;
  NameIndex& names_;
  Usage& usage_;
  GraphLoader& loader_;
  const Policy policy_;
  const Stopwatch since_start_;
  // Held from removing records to collecting their files, so that each removal finds its own, and
  // nothing expires whose use another thread has taken and has yet to mark.
  Mutex mutex_;
};

}  // namespace kerf
