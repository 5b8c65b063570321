#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "server/config.h"
#include "server/store/mirror.h"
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
  // Those of a request, each as "name=value". Empty if an acquire introduced the version.
  using Options = std::shared_ptr<const std::vector<std::string>>;

  struct Entry {
    std::shared_ptr<const ParsedPayload> source;
    // Null without the weights.
    std::shared_ptr<const Version> version;
    // As recorded. It differs from the version's if the backend has changed since.
    std::string fingerprint;
    Options options;
  };
  using Versions = std::vector<std::shared_ptr<const Version>>;  // The latest is last.
  // The digests and fingerprints that removed records had.
  using Released = std::set<std::string>;

  // All three must outlive the registry.
  Registry(const Store& store, std::span<const Backend* const> backends, const Config& config);

  // These two do the work only for what no record has.
  absl::StatusOr<std::shared_ptr<const ParsedPayload>> Parse(const std::string& payload) const
      KERF_EXCLUDES(mutex_);
  absl::StatusOr<Entry> Resolve(std::shared_ptr<const ParsedPayload> source,
                                std::optional<std::vector<Digest>> weights, Options options) const
      KERF_EXCLUDES(mutex_);

  // Catches up with the records on disk, which other processes change too.
  absl::Status Refresh() KERF_EXCLUDES(disk_mutex_, mutex_);
  // These also catch up with the bucket, if there is one.
  absl::Status Pull(const std::string& model_id) KERF_EXCLUDES(disk_mutex_, mutex_);
  absl::StatusOr<Released> Pull(Mirror::Models models) KERF_EXCLUDES(disk_mutex_, mutex_);

  // Writes one record, and makes each version the latest of its name.
  absl::Status Add(std::vector<Entry> entries, std::span<const Digest> required)
      KERF_EXCLUDES(disk_mutex_, mutex_);
  // NOT_FOUND if the model is not known.
  absl::StatusOr<Released> Delete(const std::string& model_id) KERF_EXCLUDES(disk_mutex_, mutex_);
  // Removes what is older than the retention, is not the latest of its name, and is not in use.
  // With a bucket, it must follow a pull.
  absl::StatusOr<Released> Expire(const std::function<bool(const Version&)>& in_use)
      KERF_EXCLUDES(disk_mutex_, mutex_);

  // An empty `id` finds the latest. NOT_FOUND says what is missing.
  absl::StatusOr<std::shared_ptr<const Version>> Find(const GraphName& name,
                                                      std::string_view id) const
      KERF_EXCLUDES(mutex_);
  // The entry of the same version as `entry`, or else the latest of its name.
  std::optional<Entry> FindClosest(const Entry& entry) const KERF_EXCLUDES(mutex_);
  // The entry that was the latest before `version` came.
  std::optional<Entry> FindPrevious(const Version& version) const KERF_EXCLUDES(mutex_);
  Versions VersionsOf(const GraphName& name) const KERF_EXCLUDES(mutex_);
  std::map<GraphName, Versions> Snapshot() const KERF_EXCLUDES(mutex_);
  // Whether a record has the payload, with any weights.
  bool HasPayload(std::string_view bytes) const KERF_EXCLUDES(mutex_);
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
      // Of the last record that has the name.
      int64_t last_recorded = 0;
      std::string last_record;
    };

    void Add(const Record& record);
    // Empty if the name is not known.
    std::span<const Entry> VersionsOf(const GraphName& name) const;

    std::map<GraphName, Name> names;
    // By their bytes.
    std::unordered_map<std::string_view, std::shared_ptr<const ParsedPayload>> payloads;
    std::set<int64_t> weight_sizes;
    int64_t newest = 0;
  };

  absl::Status ReadNewRecords() KERF_REQUIRES(disk_mutex_) KERF_EXCLUDES(mutex_);
  absl::StatusOr<Record> Read(const FileInfo& file) const;
  absl::StatusOr<Entry> Read(const store::v1::Record_Entry& stored, const Options& options) const;
  bool IsLatestRecord(std::span<const Entry> entries) KERF_EXCLUDES(disk_mutex_, mutex_);
  int64_t TimeFor(std::span<const Entry> entries) const KERF_EXCLUDES(mutex_);
  bool HasExpired(const Record& record) const KERF_EXCLUDES(mutex_);
  absl::StatusOr<Released> RemoveIf(const std::function<bool(const Record&)>& doomed)
      KERF_EXCLUDES(disk_mutex_, mutex_);
  void Reindex() KERF_REQUIRES(disk_mutex_) KERF_EXCLUDES(mutex_);

  const Store& store_;
  std::span<const Backend* const> backends_;
  const Limits& limits_;
  const std::chrono::seconds retention_;
  const std::unique_ptr<Mirror> mirror_;  // Null without a bucket.

  // Held while the disk is read or written, but never the bucket. Lookups do not wait for it.
  Mutex disk_mutex_;
  std::map<std::string, Record> records_ KERF_GUARDED_BY(disk_mutex_);  // By file name.
  std::optional<FileInfo> folder_ KERF_GUARDED_BY(disk_mutex_);         // When last read.
  mutable Mutex mutex_;
  Index index_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
