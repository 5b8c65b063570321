#include "server/store/record_store.h"

#include "base/status.h"
#include "server/store/revision_counter.h"

namespace kerf {

absl::Status DiskRecordStore::Fetch(const std::string& /*model_id*/,
                                    std::span<const FileInfo> /*known*/) {
  return absl::OkStatus();
}

absl::Status DiskRecordStore::Fetch(Scope /*scope*/) { return absl::OkStatus(); }

absl::Status DiskRecordStore::Write(const std::string& /*model_id*/, const SealedRecord& record,
                                    std::span<const Digest> required) {
  return store_.WriteRecord(record, required).status();
}

bool DiskRecordStore::IsIntact(const FileInfo& record) const {
  return FileInfo::Of(record.path).value_or(FileInfo()) == record;
}

absl::Status DiskRecordStore::Remove(const std::string& /*model_id*/, const FileInfo& record) {
  KERF_RETURN_IF_ERROR(RemoveFile(record.path));
  return Sync(store_.Folder(Store::kRecords));
}

absl::StatusOr<bool> DiskRecordStore::RemoveModel(const std::string& model_id,
                                                  std::span<const FileInfo> known) {
  if (known.empty()) return false;
  for (const FileInfo& record : known) KERF_RETURN_IF_ERROR(RemoveFile(record.path));
  KERF_RETURN_IF_ERROR(Sync(store_.Folder(Store::kRecords)));
  KERF_RETURN_IF_ERROR(revision_counter::Remove(store_, model_id));
  return true;
}

absl::StatusOr<int64_t> DiskRecordStore::CountRevisions(const std::string& model_id, int64_t floor,
                                                        int64_t added) {
  return revision_counter::Raise(store_, model_id, floor, added);
}

absl::Status DiskRecordStore::MarkUsed(const FileInfo& record, std::chrono::nanoseconds age) {
  if (record.age() < age) return absl::OkStatus();
  const absl::StatusOr<FileInfo> now = FileInfo::Of(record.path);
  return UnlessNotFound(now.ok() && now->age() >= age ? Touch(record.path) : now.status());
}

absl::Status DiskRecordStore::RemoveIfUnused(const FileInfo& record, std::chrono::nanoseconds age) {
  if (record.age() < age) return absl::OkStatus();
  const absl::StatusOr<FileInfo> now = FileInfo::Of(record.path);
  return now.ok() && now->age() >= age ? Remove("", record) : UnlessNotFound(now.status());
}

}  // namespace kerf
