#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/limits.h"
#include "base/mutex.h"
#include "server/names/history.h"
#include "server/store/record_store.h"

namespace kerf {

// One tenant's models, as its record store has them. Lookups wait for no disk and no bucket.
// Thread-safe.
class NameIndex {
 public:
  // All four must outlive the index.
  NameIndex(const Store& store, RecordStore& records, std::span<const BackendInfo> backends,
            const Limits& limits)
      : store_(store), records_(records), backends_(backends), limits_(limits) {}

  // Parses a payload only if no record or caller has it.
  absl::StatusOr<std::shared_ptr<const ParsedPayload>> Parse(const std::string& payload)
      KERF_EXCLUDES(mutex_);
  // `weights` are in the order of the payload's. The version has the id that it is known by.
  absl::StatusOr<Record::Entry> Resolve(std::shared_ptr<const ParsedPayload> source,
                                        std::vector<Digest> weights) const;
  // The same, for a partition from a planner.
  absl::StatusOr<Record::Entry> Resolve(const store::v1::Record_Entry& partition);

  // Never null.
  std::shared_ptr<const History> HistoryOf(const std::string& model_id) const KERF_EXCLUDES(mutex_);
  std::vector<std::shared_ptr<const History>> Histories() const KERF_EXCLUDES(mutex_);
  bool HasModels() const KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    return !models_.empty();
  }

  // Catches up with the records on disk, which other processes change too.
  absl::Status Refresh() { return Reread(""); }
  // These also catch up with the record store.
  absl::StatusOr<std::shared_ptr<const History>> Pull(const std::string& model_id);
  absl::Status Pull(RecordStore::Scope scope);

  // As the record store's, and then the index has the change.
  absl::Status Write(const Record& record, std::span<const Digest> required = {});
  absl::Status Restamp(const Record& record, int64_t time, const RevisionStamp& stamp);
  // Makes the numbers of the model's revisions last, before a change would shift them.
  absl::Status StampRevisions(const std::string& model_id);
  absl::Status Remove(const Record& record);
  absl::StatusOr<bool> RemoveModel(const std::string& model_id);

  // The digests of the records that have gone since the last call, unless others have them too.
  std::set<std::string> TakeReleased() KERF_EXCLUDES(disk_mutex_);

  RecordStore& records() const { return records_; }

 private:
  // Reads the new and the changed files, and `written`, whose change may not show.
  absl::Status Reread(const std::string& written) KERF_EXCLUDES(disk_mutex_, mutex_);
  absl::StatusOr<std::shared_ptr<const Record>> Read(const FileInfo& file);
  // Nothing if this server cannot read it, which is noted in `record`.
  std::optional<Record::Entry> ReadFor(Record& record, const store::v1::Record_Entry& stored,
                                       bool is_of_later_format);
  absl::StatusOr<Record::Entry> Read(const store::v1::Record_Entry& stored);
  absl::StatusOr<const BackendInfo*> BackendOf(const ParsedPayload& source) const;
  void Reindex(const std::set<std::string>& models) KERF_REQUIRES(disk_mutex_)
      KERF_EXCLUDES(mutex_);

  const Store& store_;
  RecordStore& records_;
  const std::span<const BackendInfo> backends_;
  const Limits& limits_;

  // Held while the disk is read, but never the bucket.
  Mutex disk_mutex_;
  std::map<std::string, std::shared_ptr<const Record>> files_ KERF_GUARDED_BY(disk_mutex_);
  std::optional<FileInfo> folder_ KERF_GUARDED_BY(disk_mutex_);  // When last read.
  std::set<std::string> released_ KERF_GUARDED_BY(disk_mutex_);

  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<const History>> models_ KERF_GUARDED_BY(mutex_);
  std::map<Digest, std::weak_ptr<const ParsedPayload>> payloads_ KERF_GUARDED_BY(mutex_);
  size_t payloads_when_pruned_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
