#pragma once

#include <map>
#include <optional>

#include "base/mutex.h"
#include "server/store/bucket_store.h"
#include "server/store/record_store.h"

namespace kerf {

// The bucket has the last word, and the folder has copies for the models that this replica was
// asked about. An object's time is that of its record's last use on any replica.
class BucketRecordStore final : public RecordStore {
 public:
  explicit BucketRecordStore(const BucketStore& store) : store_(store), remote_(store.remote()) {}

  absl::Status Fetch(const std::string& model_id, std::span<const FileInfo> known) override;
  absl::Status Fetch(Scope scope) override;
  absl::Status Write(const std::string& model_id, const SealedRecord& record,
                     std::span<const Digest> required) override;
  bool IsIntact(const FileInfo& /*record*/) const override { return false; }
  bool HasOriginalOf(const std::string& name) const override { return FetchedAs(name).has_value(); }
  absl::Status Remove(const std::string& model_id, const FileInfo& record) override;
  absl::StatusOr<bool> RemoveModel(const std::string& model_id,
                                   std::span<const FileInfo> known) override;
  absl::StatusOr<int64_t> CountRevisions(const std::string& model_id, int64_t floor,
                                         int64_t added) override;
  absl::Status AnnounceSwitch() override;
  absl::Status FetchIfSwitched() override;
  // These two go by the last fetch, and do nothing if the object has changed since.
  absl::Status MarkUsed(const FileInfo& record, std::chrono::nanoseconds age) override;
  absl::Status RemoveIfUnused(const FileInfo& record, std::chrono::nanoseconds age) override;

 private:
  std::string PrefixOf(const std::string& model_id) const;
  // Makes the folder agree with a listing. `known` are the files that it would have listed.
  absl::Status Mirror(std::span<const Bucket::Object> listed, std::span<const FileInfo> known)
      KERF_EXCLUDES(mutex_);
  absl::Status Copy(const Bucket::Object& object) KERF_EXCLUDES(folder_mutex_);
  absl::Status RemoveCopy(const FileInfo& record) KERF_EXCLUDES(folder_mutex_, mutex_);
  std::optional<Bucket::Object> FetchedAs(const std::string& name) const KERF_EXCLUDES(mutex_);

  const BucketStore& store_;
  const Remote& remote_;
  // Held from looking at a file to replacing or removing it.
  Mutex folder_mutex_;
  mutable Mutex mutex_;
  std::map<std::string, Bucket::Object> fetched_ KERF_GUARDED_BY(mutex_);  // By the file's name.
  std::string last_switch_ KERF_GUARDED_BY(mutex_);  // The announcement's ETag.
};

}  // namespace kerf
