#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "core/base/mutex.h"
#include "server/store/store.h"
#include "server/version.h"

namespace kerf {

// A partition as a call gives it.
struct Registration {
  static Registration From(const store::v1::Record_Entry& entry);
  void WriteTo(store::v1::Record_Entry& entry) const;

  std::string payload;
  // In the order of the payload's weights; nothing if some are not known.
  std::optional<std::vector<Digest>> weights;
};

// The cache's upper level: one tenant's names and their versions, as the store's records have them.
// Thread-safe.
class Registry {
 public:
  struct Entry {
    // Without its weights, it has only its name and its structure.
    std::shared_ptr<const Version> version;
    bool has_weights = false;
    std::string payload_digest;
    // As recorded. It differs from the version's if the backend has changed since.
    std::string fingerprint;
    // Those of the request, each as "name=value". Empty if an acquire introduced the version.
    std::vector<std::string> options;
  };
  using Versions = std::vector<std::shared_ptr<const Version>>;  // The latest is last.

  // All three must outlive the registry.
  Registry(const Store& store, std::span<const Backend* const> backends, const Limits& limits)
      : store_(store), backends_(backends), limits_(limits) {}

  absl::StatusOr<Entry> Resolve(const Registration& partition) const;

  // Catches up with the records on disk, which other processes change too.
  absl::Status Refresh() KERF_EXCLUDES(disk_mutex_, mutex_);
  // Writes one record, and makes each version the latest of its name.
  absl::Status Add(std::span<const Registration> partitions, std::vector<Entry> entries,
                   std::span<const Digest> required) KERF_EXCLUDES(disk_mutex_, mutex_);

  // These return the digests and fingerprints that the removed records had.
  absl::StatusOr<std::set<std::string>> Delete(const std::string& model_id)
      KERF_EXCLUDES(disk_mutex_, mutex_);
  // Removes what is older than `retention`, is not the latest of its name, and is not in use.
  absl::StatusOr<std::set<std::string>> Expire(std::chrono::seconds retention,
                                               const std::function<bool(const Version&)>& in_use)
      KERF_EXCLUDES(disk_mutex_, mutex_);

  // An empty `id` finds the latest. NOT_FOUND says what is missing.
  absl::StatusOr<Entry> Find(const GraphName& name, std::string_view id) const
      KERF_EXCLUDES(mutex_);
  Versions VersionsOf(const GraphName& name) const KERF_EXCLUDES(mutex_);
  std::map<GraphName, Versions> Snapshot() const KERF_EXCLUDES(mutex_);
  // Whether a record has the entry's payload, with any weights.
  bool HasPayloadOf(const Entry& entry) const KERF_EXCLUDES(mutex_);
  bool HasWeightOfSize(int64_t bytes) const KERF_EXCLUDES(mutex_);

 private:
  struct Record {
    FileInfo file;
    int64_t time = 0;
    std::string model_id;
    std::set<std::string> digests;
    // Without those whose backend this server lacks.
    std::vector<Entry> entries;
    bool complete = true;
  };

  struct Index {
    struct Name {
      std::vector<Entry> versions;  // The latest is last.
      std::set<std::string> payload_digests;
      int64_t last_recorded = 0;
    };

    void Add(const Record& record);

    std::map<GraphName, Name> names;
    std::set<int64_t> weight_sizes;
  };

  absl::Status ReadNewRecords() KERF_REQUIRES(disk_mutex_) KERF_EXCLUDES(mutex_);
  absl::StatusOr<Record> Read(const FileInfo& file) const;
  absl::StatusOr<std::set<std::string>> RemoveIf(const std::function<bool(const Record&)>& doomed)
      KERF_EXCLUDES(disk_mutex_, mutex_);
  void Reindex() KERF_REQUIRES(disk_mutex_) KERF_EXCLUDES(mutex_);

  const Store& store_;
  std::span<const Backend* const> backends_;
  const Limits& limits_;

  // Held while the disk is read or written. Lookups do not wait for it.
  Mutex disk_mutex_;
  std::map<std::string, Record> records_ KERF_GUARDED_BY(disk_mutex_);  // By file name.
  std::optional<FileInfo> folder_ KERF_GUARDED_BY(disk_mutex_);         // When last read.
  mutable Mutex mutex_;
  Index index_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
