#include "server/names/name_index.h"

#include <algorithm>
#include <ranges>

#include "backends/resources.h"
#include "base/parallel.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

constexpr size_t kLeastReadInParallel = 16;

}  // namespace

absl::StatusOr<Record::Entry> NameIndex::Resolve(std::shared_ptr<const ParsedPayload> source,
                                                 std::vector<Digest> weights) const {
  KERF_ASSIGN_OR_RETURN(Executable executable, reader_.ExecutableOf(source, std::move(weights)));
  Version version(std::move(executable));
  if (const auto known = HistoryOf(source->name.model_id)->FindEqual(version))
    version.id = known->id;
  std::string fingerprint = version.fingerprint().hex();
  return Record::Entry{std::move(source), std::make_shared<const Version>(std::move(version)),
                       std::move(fingerprint)};
}

absl::StatusOr<Record::Entry> NameIndex::Resolve(const store::v1::Record::Entry& partition) {
  KERF_ASSIGN_OR_RETURN(Record::Entry entry, reader_.Read(partition));
  if (!entry.version) return entry;
  return Resolve(entry.source, entry.version->weights());
}

std::shared_ptr<const History> NameIndex::HistoryOf(const std::string& model_id) const {
  static const auto kNone = std::make_shared<const History>();
  const MutexLock lock(mutex_);
  const auto found = models_.find(model_id);
  return found == models_.end() ? kNone : found->second;
}

std::vector<std::shared_ptr<const History>> NameIndex::Histories() const {
  std::vector<std::shared_ptr<const History>> all;
  const MutexLock lock(mutex_);
  all.reserve(models_.size());
  for (const auto& [model_id, history] : models_) all.push_back(history);
  return all;
}

std::vector<std::shared_ptr<const History>> NameIndex::UnreadyHistories() const {
  std::vector<std::shared_ptr<const History>> unready;
  const MutexLock lock(mutex_);
  unready.reserve(unready_models_.size());
  for (const std::string& model_id : unready_models_) unready.push_back(models_.at(model_id));
  return unready;
}

absl::StatusOr<std::shared_ptr<const History>> NameIndex::Pull(const std::string& model_id) {
  KERF_RETURN_IF_ERROR(records_.Fetch(model_id, HistoryOf(model_id)->Files()));
  KERF_RETURN_IF_ERROR(Refresh());
  KERF_RETURN_IF_ERROR(RecoverLost());
  return HistoryOf(model_id);
}

absl::Status NameIndex::Pull(RecordStore::Scope scope) {
  KERF_RETURN_IF_ERROR(records_.Fetch(scope));
  KERF_RETURN_IF_ERROR(Refresh());
  return RecoverLost();
}

absl::Status NameIndex::RecoverLost() {
  RecordsByName asked;
  {
    const MutexLock lock(disk_mutex_);
    asked = lost_;
  }
  if (asked.empty()) return absl::OkStatus();
  std::set<std::string> models;
  for (const auto& [name, record] : asked) models.insert(record->model_id);
  KERF_RETURN_IF_ERROR(
      InParallel(std::vector(models.begin(), models.end()),
                 [this](const std::string& id) { return records_.Fetch(id, {}); }));
  KERF_RETURN_IF_ERROR(Refresh());
  RecordsByName gone;
  const MutexLock lock(disk_mutex_);
  for (const auto& [name, record] : asked) {
    if (lost_.contains(name) && lost_[name] == record) gone[name] = nullptr;
  }
  Replace(gone);
  return absl::OkStatus();
}

absl::StatusOr<std::string> NameIndex::ReadSealed(const Record& record) {
  const auto read = [&]() -> absl::StatusOr<std::string> {
    KERF_ASSIGN_OR_RETURN(std::string bytes, ReadFile(record.file.path));
    if (store::v1::Record parsed; UnsealRecord(bytes, parsed)) return bytes;
    return store_.SetAside(record.file.path);
  };
  absl::StatusOr<std::string> bytes = read();
  if (absl::IsNotFound(bytes.status())) {
    KERF_RETURN_IF_ERROR(records_.Fetch(record.model_id, {}));
    bytes = read();
  }
  if (!absl::IsNotFound(bytes.status())) return bytes;
  return Error(absl::StatusCode::kNotFound,
               "that revision of model %s has just been deleted, or its record is damaged; "
               "transform it again",
               Quote(record.model_id));
}

absl::Status NameIndex::Write(const Record& record, std::span<const Digest> required) {
  const SealedRecord sealed = record.Seal();
  KERF_RETURN_IF_ERROR(records_.Write(record.model_id, sealed, required));
  return Reread(sealed.name.hex());
}

absl::Status NameIndex::Restamp(const Record& record, int64_t time, const RevisionStamp& stamp) {
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadSealed(record));
  const std::optional<SealedRecord> sealed = SealedRecord::Restamped(bytes, time, stamp);
  if (!sealed) return store_.SetAside(record.file.path);
  KERF_RETURN_IF_ERROR(records_.Write(record.model_id, *sealed, {}));
  return Reread(sealed->name.hex());
}

absl::Status NameIndex::StampRevisions(const std::string& model_id) {
  const std::shared_ptr<const History> history = HistoryOf(model_id);
  // In ascending order, so that the rest count on from these if it is interrupted.
  for (const Revision& revision : history->revisions().all()) {
    const Record& record = *revision.record;
    if (record.stamp.number == 0)
      KERF_RETURN_IF_ERROR(UnlessNotFound(Restamp(record, record.time, revision.stamp())));
  }
  return absl::OkStatus();
}

absl::Status NameIndex::Remove(const Record& record) {
  KERF_RETURN_IF_ERROR(records_.Remove(record.model_id, record.file));
  KERF_RETURN_IF_ERROR(Refresh());
  return RecoverLost();
}

absl::StatusOr<bool> NameIndex::RemoveModel(const std::string& model_id) {
  KERF_ASSIGN_OR_RETURN(const bool existed,
                        records_.RemoveModel(model_id, HistoryOf(model_id)->Files()));
  KERF_RETURN_IF_ERROR(Refresh());
  KERF_RETURN_IF_ERROR(RecoverLost());
  return existed;
}

std::set<std::string> NameIndex::TakeReleased() {
  const MutexLock lock(disk_mutex_);
  return std::exchange(released_, {});
}

absl::Status NameIndex::Reread(const std::string& written) {
  const MutexLock lock(disk_mutex_);
  return folder_.CatchUp(written, std::bind_front(&NameIndex::Apply, this));
}

absl::Status NameIndex::Apply(std::span<const FolderTracker::Change> changes) {
  // Nothing changes until all is read, since a record that is left out would look deleted.
  std::vector<std::shared_ptr<const Record>> read(changes.size());
  const auto read_one = [&](size_t i) {
    const std::optional<FileInfo>& file = changes[i].file;
    if (!file) return absl::OkStatus();
    const absl::StatusOr<std::shared_ptr<const Record>> record = reader_.Read(*file);
    read[i] = record.value_or(nullptr);
    return UnlessNotFound(record.status());
  };
  KERF_RETURN_IF_ERROR(InParallel(std::views::iota(size_t{0}, changes.size()), read_one,
                                  changes.size() < kLeastReadInParallel ? 1 : UsableCpus()));
  RecordsByName records;
  for (size_t i = 0; i < changes.size(); ++i) {
    const std::string& name = changes[i].name;
    if (read[i] == nullptr && files_.contains(name) && records_.HasOriginalOf(name)) {
      lost_[name] = files_[name];
    } else {
      records[name] = std::move(read[i]);
    }
  }
  Replace(records);
  return absl::OkStatus();
}

void NameIndex::Replace(const RecordsByName& records) {
  std::map<std::string, History::Records> models;
  const auto others_of = [&](const Record& record) -> History::Records& {
    const auto [model, is_new] = models.try_emplace(record.model_id);
    if (is_new) model->second = HistoryOf(record.model_id)->records();
    return model->second;
  };
  for (const auto& [name, record] : records) {
    lost_.erase(name);
    if (const auto old = files_.extract(name)) {
      std::erase(others_of(*old.mapped()), old.mapped());
      CountUsers(*old.mapped(), -1);
    }
    if (record == nullptr) continue;
    others_of(*record).push_back(files_[name] = record);
    CountUsers(*record, 1);
  }
  for (auto& [model_id, own] : models) Publish(model_id, std::move(own));
}

void NameIndex::CountUsers(const Record& record, int change) {
  for (const std::string& digest : record.digests) {
    const int users = users_[digest] += change;
    if (users > 0) {
      released_.erase(digest);
    } else {
      users_.erase(digest);
      released_.insert(digest);
    }
  }
}

void NameIndex::Publish(const std::string& model_id, History::Records records) {
  const auto history = std::make_shared<const History>(std::move(records));
  const MutexLock lock(mutex_);
  if (history->records().empty()) {
    models_.erase(model_id);
  } else {
    models_[model_id] = history;
  }
  if (history->unready().empty()) {
    unready_models_.erase(model_id);
  } else {
    unready_models_.insert(model_id);
  }
}

}  // namespace kerf
