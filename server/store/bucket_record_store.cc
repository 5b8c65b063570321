#include "server/store/bucket_record_store.h"

#include <random>
#include <set>

#include "base/parallel.h"
#include "base/status.h"
#include "kerf/store/v1/record.pb.h"
#include "server/store/revision_counter.h"

namespace kerf {
namespace {

// An object beside the counters, whose contents change at each switch.
constexpr std::string_view kAnnouncement = "switched";

std::string ModelPrefixOf(const Bucket::Object& record) {
  return record.key.substr(0, record.key.rfind('/'));
}

// Another replica has changed the record, and the next fetch will show how.
absl::Status UnlessChanged(const absl::Status& status) {
  return absl::IsAborted(status) ? absl::OkStatus() : UnlessNotFound(status);
}

}  // namespace

std::string BucketRecordStore::PrefixOf(const std::string& model_id) const {
  return remote_.Key(Store::kRecords, Digest::Of(model_id).hex() + "/");
}

absl::Status BucketRecordStore::Fetch(const std::string& model_id,
                                      std::span<const FileInfo> known) {
  KERF_ASSIGN_OR_RETURN(const auto objects, remote_.bucket().List(PrefixOf(model_id)));
  return Mirror(objects, known);
}

absl::Status BucketRecordStore::Fetch(Scope scope) {
  // The disk is listed first, since records reach the bucket first.
  const std::vector<FileInfo> files = ListFolder(store_.Folder(Store::kRecords));
  if (files.empty() && scope == Scope::kThoseOnDisk) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(auto objects, remote_.bucket().List(remote_.Key(Store::kRecords)));
  if (scope == Scope::kThoseOnDisk) {
    std::set<std::string> names;
    for (const FileInfo& file : files) names.insert(file.name());
    // By the last fetch too, since all that is on disk of a model may have been replaced.
    std::set<std::string> models;
    for (const std::string& name : names) {
      if (const auto object = FetchedAs(name)) models.insert(ModelPrefixOf(*object));
    }
    for (const Bucket::Object& object : objects) {
      if (names.contains(object.name())) models.insert(ModelPrefixOf(object));
    }
    std::erase_if(objects, [&](const Bucket::Object& object) {
      return !models.contains(ModelPrefixOf(object));
    });
  }
  return Mirror(objects, files);
}

absl::Status BucketRecordStore::Mirror(std::span<const Bucket::Object> listed,
                                       std::span<const FileInfo> known) {
  std::set<std::string> names;
  std::vector<Bucket::Object> changed;
  for (const Bucket::Object& object : listed) {
    names.insert(object.name());
    const std::optional<Bucket::Object> fetched = FetchedAs(object.name());
    if (!fetched || fetched->etag != object.etag ||
        !FileInfo::Of(store_.Folder(Store::kRecords) / object.name()).ok())
      changed.push_back(object);
  }
  KERF_RETURN_IF_ERROR(InParallel(
      changed, [this](const Bucket::Object& object) { return UnlessNotFound(Copy(object)); }));
  for (const FileInfo& file : known) {
    if (!names.contains(file.name())) KERF_RETURN_IF_ERROR(RemoveCopy(file));
  }
  const MutexLock lock(mutex_);
  for (const Bucket::Object& object : listed) fetched_[object.name()] = object;
  return absl::OkStatus();
}

absl::Status BucketRecordStore::Copy(const Bucket::Object& object) {
  const std::optional<Digest> name = Digest::Parse(object.name());
  if (!name) return absl::OkStatus();
  const std::filesystem::path path = store_.PathOf(Store::kRecords, *name);
  const std::string before = ReadFile(path).value_or("");
  KERF_ASSIGN_OR_RETURN(std::string bytes, remote_.ReadWhole(object));
  if (store::v1::Record record; !UnsealRecord(bytes, record)) return DamagedObject(object.key);
  const MutexLock lock(folder_mutex_);
  // What this replica has written meanwhile is newer.
  if (bytes == before || ReadFile(path).value_or("") != before) return absl::OkStatus();
  return store_.WriteRecord({*name, std::move(bytes)}).status();
}

// Unless it has been written again since it was listed.
absl::Status BucketRecordStore::RemoveCopy(const FileInfo& record) {
  const MutexLock folder_lock(folder_mutex_);
  if (FileInfo::Of(record.path).value_or(FileInfo()) != record) return absl::OkStatus();
  {
    const MutexLock lock(mutex_);
    fetched_.erase(record.name());
  }
  return RemoveFile(record.path);
}

std::optional<Bucket::Object> BucketRecordStore::FetchedAs(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = fetched_.find(name);
  return found == fetched_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status BucketRecordStore::Write(const std::string& model_id, const SealedRecord& record,
                                      std::span<const Digest> required) {
  KERF_RETURN_IF_ERROR(remote_.WriteReferrer(PrefixOf(model_id) + record.name.hex(), record.bytes));
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, store_.FindMissingWeights(required));
  if (!missing.empty()) return MissingWeight(missing[0]);
  const MutexLock lock(folder_mutex_);
  return store_.WriteRecord(record).status();
}

absl::Status BucketRecordStore::Remove(const std::string& model_id, const FileInfo& record) {
  KERF_RETURN_IF_ERROR(remote_.bucket().Remove(PrefixOf(model_id) + record.name(), {}));
  return RemoveCopy(record);
}

absl::StatusOr<bool> BucketRecordStore::RemoveModel(const std::string& model_id,
                                                    std::span<const FileInfo> known) {
  KERF_ASSIGN_OR_RETURN(const auto objects, remote_.bucket().List(PrefixOf(model_id)));
  KERF_RETURN_IF_ERROR(InParallel(objects, [this](const Bucket::Object& object) {
    return remote_.bucket().Remove(object.key, {});
  }));
  for (const FileInfo& record : known) KERF_RETURN_IF_ERROR(RemoveCopy(record));
  KERF_RETURN_IF_ERROR(revision_counter::Remove(remote_, model_id));
  return !objects.empty() || !known.empty();
}

absl::StatusOr<int64_t> BucketRecordStore::CountRevisions(const std::string& model_id,
                                                          int64_t floor, int64_t added) {
  return revision_counter::Raise(remote_, model_id, floor, added);
}

absl::Status BucketRecordStore::AnnounceSwitch() {
  std::random_device random;
  const std::string news = std::to_string(std::uniform_int_distribution<uint64_t>()(random));
  return remote_.bucket().Write(remote_.Key(Store::kRevisions, kAnnouncement), news, {}).status();
}

absl::Status BucketRecordStore::FetchIfSwitched() {
  const auto announced = remote_.bucket().Stat(remote_.Key(Store::kRevisions, kAnnouncement));
  if (!announced.ok()) return UnlessNotFound(announced.status());
  {
    const MutexLock lock(mutex_);
    if (announced->etag == last_switch_) return absl::OkStatus();
  }
  KERF_RETURN_IF_ERROR(Fetch(Scope::kThoseOnDisk));
  const MutexLock lock(mutex_);
  last_switch_ = announced->etag;
  return absl::OkStatus();
}

absl::Status BucketRecordStore::MarkUsed(const FileInfo& record, std::chrono::nanoseconds age) {
  const std::optional<Bucket::Object> object = FetchedAs(record.name());
  if (!object || object->age() < age) return absl::OkStatus();
  const absl::StatusOr<std::string> bytes = remote_.ReadWhole(*object);
  if (!bytes.ok()) return UnlessNotFound(bytes.status());
  // What the network has garbled must not replace it.
  if (store::v1::Record parsed; !UnsealRecord(*bytes, parsed))
    return UnlessNotFound(DamagedObject(object->key));
  return UnlessChanged(remote_.bucket().Write(object->key, *bytes, object->etag).status());
}

absl::Status BucketRecordStore::RemoveIfUnused(const FileInfo& record,
                                               std::chrono::nanoseconds age) {
  const std::optional<Bucket::Object> object = FetchedAs(record.name());
  if (!object || object->age() < age) return absl::OkStatus();
  const absl::Status removed = remote_.bucket().Remove(object->key, object->etag);
  return removed.ok() ? RemoveCopy(record) : UnlessChanged(removed);
}

}  // namespace kerf
