#include "server/store/mirror.h"

#include <set>

#include "base/parallel.h"
#include "base/status.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

std::string ModelPrefixOf(const Bucket::Object& record) {
  return record.key.substr(0, record.key.rfind('/'));
}

// Another replica has changed the record, and the next pull will show how.
absl::Status UnlessChanged(const absl::Status& status) {
  return absl::IsAborted(status) ? absl::OkStatus() : status;
}

}  // namespace

std::string Mirror::PrefixOf(const std::string& model_id) const {
  return remote_.Key(Store::kRecords, Digest::Of(model_id).hex() + "/");
}

absl::Status Mirror::Publish(const std::string& model_id, const SealedRecord& record,
                             std::span<const Digest> required) const {
  KERF_RETURN_IF_ERROR(remote_.WriteReferrer(PrefixOf(model_id) + record.name.hex(), record.bytes));
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, store_.FindMissingWeights(required));
  return missing.empty() ? absl::OkStatus() : LacksWeight(missing[0]);
}

absl::StatusOr<bool> Mirror::Unpublish(const std::string& model_id) const {
  KERF_ASSIGN_OR_RETURN(const auto objects, remote_.bucket().List(PrefixOf(model_id)));
  KERF_RETURN_IF_ERROR(InParallel(objects, [this](const Bucket::Object& object) {
    return remote_.bucket().Remove(object.key, {});
  }));
  return !objects.empty();
}

absl::Status Mirror::Pull(const std::string& model_id) {
  KERF_ASSIGN_OR_RETURN(const auto objects, remote_.bucket().List(PrefixOf(model_id)));
  return Copy(objects);
}

absl::StatusOr<std::vector<FileInfo>> Mirror::Pull(Models models) {
  // The disk is listed first, since records reach the bucket first.
  std::map<std::string, FileInfo> unlisted;
  for (const FileInfo& file : ListFolder(store_.Folder(Store::kRecords)))
    unlisted[file.name()] = file;
  if (unlisted.empty() && models == Models::kOnDisk) return std::vector<FileInfo>();
  KERF_ASSIGN_OR_RETURN(auto objects, remote_.bucket().List(remote_.Key(Store::kRecords)));
  std::set<std::string> on_disk;
  for (const Bucket::Object& object : objects) {
    if (unlisted.erase(object.name()) > 0) on_disk.insert(ModelPrefixOf(object));
  }
  std::erase_if(objects, [&](const Bucket::Object& object) {
    return models == Models::kOnDisk && !on_disk.contains(ModelPrefixOf(object));
  });
  KERF_RETURN_IF_ERROR(Copy(objects));
  std::vector<FileInfo> gone;
  const MutexLock lock(mutex_);
  for (auto& [name, file] : unlisted) {
    pulled_.erase(name);
    gone.push_back(std::move(file));
  }
  return gone;
}

absl::Status Mirror::Copy(std::span<const Bucket::Object> objects) {
  std::vector<Bucket::Object> changed;
  for (const Bucket::Object& object : objects) {
    const std::optional<Bucket::Object> pulled = PulledAs(object.name());
    if (!pulled || pulled->etag != object.etag ||
        !FileInfo::Of(store_.Folder(Store::kRecords) / object.name()).ok())
      changed.push_back(object);
  }
  KERF_RETURN_IF_ERROR(InParallel(
      changed, [this](const Bucket::Object& object) { return UnlessNotFound(Copy(object)); }));
  const MutexLock lock(mutex_);
  for (const Bucket::Object& object : objects) pulled_[object.name()] = object;
  return absl::OkStatus();
}

absl::Status Mirror::Copy(const Bucket::Object& object) const {
  const std::optional<Digest> name = Digest::Parse(object.name());
  if (!name) return absl::OkStatus();
  const std::filesystem::path path = store_.PathOf(Store::kRecords, *name);
  const std::string before = ReadFile(path).value_or("");
  KERF_ASSIGN_OR_RETURN(std::string bytes, remote_.bucket().Read(object.key, {}));
  if (store::v1::Record record; !UnsealRecord(bytes, record)) return DamagedObject(object.key);
  // What this replica has registered meanwhile is newer.
  if (bytes == before || ReadFile(path).value_or("") != before) return absl::OkStatus();
  return store_.WriteRecord({*name, std::move(bytes)}).status();
}

std::optional<Bucket::Object> Mirror::PulledAs(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = pulled_.find(name);
  return found == pulled_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status Mirror::Renew(const FileInfo& record, std::chrono::nanoseconds age) {
  const std::optional<Bucket::Object> object = PulledAs(record.name());
  if (!object || object->age() < age) return absl::OkStatus();
  const absl::StatusOr<std::string> bytes = remote_.bucket().Read(object->key, {});
  if (!bytes.ok()) return UnlessNotFound(bytes.status());
  return UnlessChanged(remote_.bucket().Write(object->key, *bytes, object->etag).status());
}

absl::Status Mirror::Retire(const FileInfo& record, std::chrono::nanoseconds age) {
  const std::optional<Bucket::Object> object = PulledAs(record.name());
  if (!object || object->age() < age) return absl::OkStatus();
  return UnlessChanged(remote_.bucket().Remove(object->key, object->etag));
}

}  // namespace kerf
