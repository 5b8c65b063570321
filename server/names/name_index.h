#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "server/names/history.h"
#include "server/names/record_reader.h"
#include "server/store/folder_tracker.h"
#include "server/store/record_store.h"

namespace kerf {

// One tenant's models, as its record store has them. Lookups wait for no disk and no bucket.
// Thread-safe.
class NameIndex {
 public:
  // All must outlive the index. `journal` may be null.
  NameIndex(const Store& store, RecordStore& records, ChangeJournal* journal,
            std::span<const BackendInfo> backends, const Limits& limits)
      : store_(store),
        records_(records),
        reader_(store, backends, limits),
        folder_(store.Folder(Store::kRecords), journal) {}

  absl::StatusOr<std::shared_ptr<const ParsedPayload>> Parse(const std::string& payload) {
    return reader_.Parse(payload);
  }
  // `weights` are in the order of the payload's. The version has the id that it is known by.
  absl::StatusOr<Record::Entry> Resolve(std::shared_ptr<const ParsedPayload> source,
                                        std::vector<Digest> weights) const;
  // The same, for a partition from a planner.
  absl::StatusOr<Record::Entry> Resolve(const store::v1::Record_Entry& partition);

  // Never null.
  std::shared_ptr<const History> HistoryOf(const std::string& model_id) const KERF_EXCLUDES(mutex_);
  std::vector<std::shared_ptr<const History>> Histories() const KERF_EXCLUDES(mutex_);
  // Those that have an unready record.
  std::vector<std::shared_ptr<const History>> UnreadyHistories() const KERF_EXCLUDES(mutex_);
  bool HasModels() const KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    return !models_.empty();
  }

  // Catches up with the records on disk, which other processes change too.
  absl::Status Refresh() { return Reread(""); }
  // These also catch up with the record store.
  absl::StatusOr<std::shared_ptr<const History>> Pull(const std::string& model_id);
  absl::Status Pull(RecordStore::Scope scope);

  // Its file's bytes, checked. NOT_FOUND if that is gone or damaged, and cannot be fetched again.
  absl::StatusOr<std::string> ReadSealed(const Record& record);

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
  using RecordsByName = std::map<std::string, std::shared_ptr<const Record>>;

  // Reads the new and the changed files, and `written`, whose change may not show.
  absl::Status Reread(const std::string& written) KERF_EXCLUDES(disk_mutex_, mutex_);
  absl::Status Apply(std::span<const FolderTracker::Change> changes) KERF_REQUIRES(disk_mutex_);
  // By the names of their files. Null stands for one that has gone.
  void Replace(const RecordsByName& records) KERF_REQUIRES(disk_mutex_);
  // Fetches the lost records again, and drops those that do not come back.
  absl::Status RecoverLost() KERF_EXCLUDES(disk_mutex_);
  void CountUsers(const Record& record, int change) KERF_REQUIRES(disk_mutex_);
  void Publish(const std::string& model_id, History::Records records) KERF_EXCLUDES(mutex_);

  const Store& store_;
  RecordStore& records_;
  RecordReader reader_;

  // Held while the disk is read, but never the bucket.
  Mutex disk_mutex_;
  RecordsByName files_ KERF_GUARDED_BY(disk_mutex_);
  // Those of them whose copies a cache has lost. They count until the bucket has been asked, or an
  // earlier revision would be live meanwhile.
  RecordsByName lost_ KERF_GUARDED_BY(disk_mutex_);
  FolderTracker folder_ KERF_GUARDED_BY(disk_mutex_);
  // How many records have each digest.
  std::unordered_map<std::string, int> users_ KERF_GUARDED_BY(disk_mutex_);
  std::set<std::string> released_ KERF_GUARDED_BY(disk_mutex_);

  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<const History>> models_ KERF_GUARDED_BY(mutex_);
  std::set<std::string> unready_models_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
