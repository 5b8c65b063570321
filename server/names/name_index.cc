#include "server/names/name_index.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "core/passes/check_limits.h"
#include "kerf/store/v1/record.pb.h"
#include "server/common/log.h"

namespace kerf {
namespace {

// A folder's time is coarse, so one that changed this recently may change again without showing it.
constexpr std::chrono::milliseconds kClockGrain(100);

absl::Status CheckCount(const ParsedPayload& source, std::span<const Digest> weights) {
  if (weights.size() == source.signature.weights.size()) return absl::OkStatus();
  return Invalid("model %s has the wrong number of weights", Quote(source.name.model_id));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ParsedPayload>> NameIndex::Parse(const std::string& payload) {
  KERF_RETURN_IF_ERROR(CheckNetSize(payload.size(), limits_));
  const Digest digest = Digest::Of(payload);
  {
    const MutexLock lock(mutex_);
    if (auto known = payloads_[digest].lock()) return known;
    if (payloads_.size() > 2 * payloads_when_pruned_) {
      std::erase_if(payloads_, [](const auto& entry) { return entry.second.expired(); });
      payloads_when_pruned_ = payloads_.size();
    }
  }
  KERF_ASSIGN_OR_RETURN(const Payload parsed, Payload::Parse(payload));
  KERF_RETURN_IF_ERROR(CheckLimits(parsed.graph, limits_));
  auto source = std::make_shared<const ParsedPayload>(payload, parsed);
  KERF_RETURN_IF_ERROR(BackendOf(*source).status());
  const MutexLock lock(mutex_);
  payloads_[digest] = source;
  return source;
}

absl::StatusOr<const BackendInfo*> NameIndex::BackendOf(const ParsedPayload& source) const {
  const auto backend = std::ranges::find(backends_, source.backend, &BackendInfo::name);
  if (backend != backends_.end()) return &*backend;
  return Invalid("the net was transformed for backend %s, which this server does not have",
                 Quote(source.backend));
}

absl::StatusOr<Record::Entry> NameIndex::Resolve(std::shared_ptr<const ParsedPayload> source,
                                                 std::vector<Digest> weights) const {
  KERF_RETURN_IF_ERROR(CheckCount(*source, weights));
  KERF_ASSIGN_OR_RETURN(const BackendInfo* backend, BackendOf(*source));
  Version version(Executable({source, std::move(weights)}, *backend));
  if (const auto known = HistoryOf(source->name.model_id)->FindEqual(version))
    version.id = known->id;
  std::string fingerprint = version.fingerprint().hex();
  return Record::Entry{std::move(source), std::make_shared<const Version>(std::move(version)),
                       std::move(fingerprint)};
}

absl::StatusOr<Record::Entry> NameIndex::Resolve(const store::v1::Record::Entry& partition) {
  KERF_ASSIGN_OR_RETURN(Record::Entry entry, Read(partition));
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

absl::StatusOr<std::shared_ptr<const History>> NameIndex::Pull(const std::string& model_id) {
  KERF_RETURN_IF_ERROR(records_.Fetch(model_id, HistoryOf(model_id)->Files()));
  KERF_RETURN_IF_ERROR(Refresh());
  return HistoryOf(model_id);
}

absl::Status NameIndex::Pull(RecordStore::Scope scope) {
  KERF_RETURN_IF_ERROR(records_.Fetch(scope));
  return Refresh();
}

absl::Status NameIndex::Write(const Record& record, std::span<const Digest> required) {
  const SealedRecord sealed = record.Seal();
  KERF_RETURN_IF_ERROR(records_.Write(record.model_id, sealed, required));
  return Reread(sealed.name.hex());
}

absl::Status NameIndex::Restamp(const Record& record, int64_t time, const RevisionStamp& stamp) {
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(record.file.path));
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
  return Refresh();
}

absl::StatusOr<bool> NameIndex::RemoveModel(const std::string& model_id) {
  KERF_ASSIGN_OR_RETURN(const bool existed,
                        records_.RemoveModel(model_id, HistoryOf(model_id)->Files()));
  KERF_RETURN_IF_ERROR(Refresh());
  return existed;
}

std::set<std::string> NameIndex::TakeReleased() {
  const MutexLock lock(disk_mutex_);
  for (auto file = files_.begin(); file != files_.end() && !released_.empty(); ++file) {
    for (const std::string& digest : file->second->digests) released_.erase(digest);
  }
  return std::exchange(released_, {});
}

absl::Status NameIndex::Reread(const std::string& written) {
  const MutexLock lock(disk_mutex_);
  const absl::StatusOr<FileInfo> folder = FileInfo::Of(store_.Folder(Store::kRecords));
  if (written.empty() && folder.ok() && folder_ == *folder) return absl::OkStatus();
  const bool settled = folder.ok() && folder->age() > kClockGrain;
  // Nothing changes until all is read, since a record that is left out would look deleted.
  std::map<std::string, std::shared_ptr<const Record>> present;
  std::set<std::string> changed;
  for (const FileInfo& file : ListFolder(store_.Folder(Store::kRecords))) {
    std::string name = file.name();
    const auto known = files_.find(name);
    if (known != files_.end() && known->second->file == file && name != written) {
      present.insert(*known);
      continue;
    }
    absl::StatusOr<std::shared_ptr<const Record>> record = Read(file);
    KERF_RETURN_IF_ERROR(UnlessNotFound(record.status()));
    if (!record.ok()) continue;
    changed.insert((*record)->model_id);
    present.emplace(std::move(name), *std::move(record));
  }
  for (const auto& [name, record] : files_) {
    if (present.contains(name)) continue;
    changed.insert(record->model_id);
    released_.insert(record->digests.begin(), record->digests.end());
  }
  files_ = std::move(present);
  Reindex(changed);
  folder_ = settled ? std::optional(*folder) : std::nullopt;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Record>> NameIndex::Read(const FileInfo& file) {
  store::v1::Record stored;
  Record record{.file = file};
  KERF_ASSIGN_OR_RETURN(record.time, store_.ReadRecord(file.path, stored, &record.stamp));
  record.model_id = stored.has_whole() ? stored.whole().model_id() : stored.deleted_model_id();
  record.state = static_cast<Record::State>(stored.state());
  record.error = stored.error();
  record.digests = DigestsIn(stored);
  record.is_transform = stored.has_whole() || !stored.options().empty();
  const bool is_later =
      !store::v1::Record::State_IsValid(stored.state()) || record.stamp.is_of_later_format;
  const auto options = std::make_shared<const std::vector<std::string>>(stored.options().begin(),
                                                                        stored.options().end());
  for (const store::v1::Record::Entry& partition : stored.entries()) {
    record.model_id = partition.model_id();
    if (std::optional<Record::Entry> entry = ReadFor(record, partition, is_later))
      record.entries.emplace_back(*std::move(entry)).options = options;
  }
  if (stored.whole().has_entry())
    record.whole_entry = ReadFor(record, stored.whole().entry(), is_later);
  if (stored.has_whole()) record.SetWhole(std::move(*stored.mutable_whole()));
  if (stored.has_source()) {
    if (!record.is_unready()) stored.mutable_source()->clear_net();
    record.source.reset(stored.release_source());
  }
  record.transform_id = record.is_unready() ? record.TransformId() : file.name();
  return std::make_shared<const Record>(std::move(record));
}

std::optional<Record::Entry> NameIndex::ReadFor(Record& record,
                                                const store::v1::Record::Entry& stored,
                                                bool is_of_later_format) {
  absl::StatusOr<Record::Entry> entry =
      is_of_later_format ? Unsupported("a later kerf wrote it") : Read(stored);
  if (!entry.ok()) {
    // The record stays on disk: its backend may be back after the next start.
    Log("record_skipped", {{"error", std::string(entry.status().message())}});
    record.has_all_entries = false;
    return std::nullopt;
  }
  if (entry->version) record.digests.insert(entry->version->fingerprint().hex());
  return *std::move(entry);
}

absl::StatusOr<Record::Entry> NameIndex::Read(const store::v1::Record::Entry& stored) {
  Record::Entry entry{.fingerprint = stored.fingerprint()};
  KERF_ASSIGN_OR_RETURN(entry.source, Parse(stored.payload()));
  if (!stored.weights_known()) return entry;
  std::vector<Digest> weights;
  for (const std::string& hex : stored.weight_sha256()) {
    if (const std::optional<Digest> digest = Digest::Parse(hex)) weights.push_back(*digest);
  }
  KERF_RETURN_IF_ERROR(CheckCount(*entry.source, weights));
  KERF_ASSIGN_OR_RETURN(const BackendInfo* backend, BackendOf(*entry.source));
  entry.version = std::make_shared<const Version>(
      Executable({entry.source, std::move(weights)}, *backend), entry.fingerprint);
  return entry;
}

void NameIndex::Reindex(const std::set<std::string>& models) {
  if (models.empty()) return;
  std::map<std::string, History::Records> records;
  for (const auto& [name, record] : files_) {
    if (models.contains(record->model_id)) records[record->model_id].push_back(record);
  }
  for (const std::string& model_id : models) {
    const auto history = std::make_shared<const History>(std::move(records[model_id]));
    const MutexLock lock(mutex_);
    if (history->records().empty()) {
      models_.erase(model_id);
    } else {
      models_[model_id] = history;
    }
  }
}

}  // namespace kerf
