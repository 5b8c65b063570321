#include "server/registry.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "core/passes/check_limits.h"
#include "kerf/store/v1/record.pb.h"
#include "server/log.h"

namespace kerf {
namespace {

// A folder's time is coarse, so one that changed this recently may change again without showing it.
constexpr std::chrono::milliseconds kClockGrain(100);

void Encode(const Registry::Entry& entry, store::v1::Record::Entry& out) {
  Registration partition{entry.source->bytes};
  if (entry.version) partition.weights = entry.version->weights;
  partition.WriteTo(out);
  out.set_model_id(entry.source->name.model_id);
  out.set_fingerprint(entry.fingerprint);

  if (entry.version) return;
  for (const auto& [name, digest] : entry.source->payload.held) out.add_weight_sha256(digest.hex());
}

bool AreEqual(const Registry::Entry& a, const Registry::Entry& b) {
  return a.source->bytes == b.source->bytes && a.fingerprint == b.fingerprint;
}

// Of `versions`, the one with that id, or their end.
auto WithId(std::span<const Registry::Entry> versions, std::string_view id) {
  return std::ranges::find_if(versions, [&](const auto& entry) { return entry.version->id == id; });
}

Registry::Versions VersionsIn(std::span<const Registry::Entry> entries) {
  Registry::Versions versions;
  for (const Registry::Entry& entry : entries) versions.push_back(entry.version);
  return versions;
}

}  // namespace

Registration Registration::From(const store::v1::Record::Entry& entry) {
  Registration partition{entry.payload()};
  if (!entry.weights_known()) return partition;
  std::vector<Digest>& weights = partition.weights.emplace();
  for (const std::string& hex : entry.weight_sha256()) {
    if (const std::optional<Digest> digest = Digest::Parse(hex)) weights.push_back(*digest);
  }
  return partition;
}

void Registration::WriteTo(store::v1::Record::Entry& entry) const {
  entry.set_payload(payload);
  if (!weights) return;
  entry.set_weights_known(true);
  for (const Digest& digest : *weights) entry.add_weight_sha256(digest.hex());
}

void Registry::Index::Add(const Record& record) {
  newest = record.time;
  for (const Entry& entry : record.entries) {
    Name& name = names[entry.source->name];
    name.last_recorded = record.time;
    name.last_record = record.file.name();
    if (payloads.try_emplace(entry.source->bytes, entry.source).second) {
      for (const Port& weight : entry.source->signature.weights)
        weight_sizes.insert(weight.type.MaxBytes());
    }
    if (!entry.version) continue;
    std::erase_if(name.versions,
                  [&](const Entry& known) { return known.version->id == entry.version->id; });
    name.versions.push_back(entry);
  }
}

std::span<const Registry::Entry> Registry::Index::VersionsOf(const GraphName& name) const {
  const auto known = names.find(name);
  if (known == names.end()) return {};
  return known->second.versions;
}

Registry::Registry(const Store& store, std::span<const Backend* const> backends,
                   const Config& config)
    : store_(store),
      backends_(backends),
      limits_(config.limits),
      retention_(config.retention_seconds),
      mirror_(store.remote() == nullptr ? nullptr
                                        : std::make_unique<Mirror>(store, *store.remote())) {}

absl::StatusOr<std::shared_ptr<const ParsedPayload>> Registry::Parse(
    const std::string& payload) const {
  KERF_RETURN_IF_ERROR(CheckNetSize(payload.size(), limits_));
  {
    const MutexLock lock(mutex_);
    const auto known = index_.payloads.find(payload);
    if (known != index_.payloads.end()) return known->second;
  }
  KERF_ASSIGN_OR_RETURN(Payload parsed, Payload::Parse(payload));
  KERF_RETURN_IF_ERROR(CheckLimits(parsed.graph, limits_));
  const auto backend = std::ranges::find(backends_, parsed.backend, &Backend::name);
  if (backend == backends_.end()) {
    return Invalid("the net was transformed for backend %s, which this server does not have",
                   Quote(parsed.backend));
  }
  return std::make_shared<const ParsedPayload>(payload, std::move(parsed), **backend);
}

absl::StatusOr<Registry::Entry> Registry::Resolve(std::shared_ptr<const ParsedPayload> source,
                                                  std::optional<std::vector<Digest>> weights,
                                                  Options options) const {
  Entry entry{.source = std::move(source), .options = std::move(options)};
  if (!weights) return entry;
  if (weights->size() != entry.source->signature.weights.size())
    return Invalid("model %s has the wrong number of weights", Quote(entry.source->name.model_id));
  {
    const MutexLock lock(mutex_);
    for (const Entry& known : index_.VersionsOf(entry.source->name)) {
      if (known.version->weights == *weights && known.source->bytes == entry.source->bytes)
        entry.version = known.version;
    }
  }
  if (!entry.version)
    entry.version = std::make_shared<const Version>(entry.source, *std::move(weights));
  entry.fingerprint = entry.version->fingerprint.hex();
  return entry;
}

absl::Status Registry::Refresh() {
  const MutexLock lock(disk_mutex_);
  return ReadNewRecords();
}

absl::Status Registry::Pull(const std::string& model_id) {
  if (mirror_) KERF_RETURN_IF_ERROR(mirror_->Pull(model_id));
  return Refresh();
}

absl::StatusOr<Registry::Released> Registry::Pull(Mirror::Models models) {
  std::vector<FileInfo> gone;
  if (mirror_) {
    KERF_ASSIGN_OR_RETURN(gone, mirror_->Pull(models));
  }
  std::ranges::sort(gone, {}, &FileInfo::path);
  return RemoveIf([&](const Record& record) {
    const auto found = std::ranges::lower_bound(gone, record.file.path, {}, &FileInfo::path);
    return found != gone.end() && *found == record.file;
  });
}

absl::Status Registry::ReadNewRecords() {
  const absl::StatusOr<FileInfo> folder = FileInfo::Of(store_.Folder(Store::kRecords));
  if (folder.ok() && folder_ == *folder) return absl::OkStatus();
  const bool settled = folder.ok() && folder->age() > kClockGrain;
  std::set<std::string> present;
  bool changed = false;
  for (const FileInfo& file : ListFolder(store_.Folder(Store::kRecords))) {
    const auto known = records_.find(file.name());
    if (known == records_.end() || known->second.file != file) {
      absl::StatusOr<Record> record = Read(file);
      if (absl::IsNotFound(record.status())) continue;
      KERF_ASSIGN_OR_RETURN(records_[file.name()], std::move(record));
      changed = true;
    }
    present.insert(file.name());
  }
  if (std::erase_if(records_, [&](const auto& record) { return !present.contains(record.first); }) >
          0 ||
      changed)
    Reindex();
  folder_ = settled ? std::optional(*folder) : std::nullopt;
  return absl::OkStatus();
}

absl::StatusOr<Registry::Record> Registry::Read(const FileInfo& file) const {
  store::v1::Record stored;
  Record record{.file = file};
  KERF_ASSIGN_OR_RETURN(record.time, store_.ReadRecord(file.path, stored));
  record.digests = DigestsIn(stored);
  const auto options = std::make_shared<const std::vector<std::string>>(stored.options().begin(),
                                                                        stored.options().end());
  for (const store::v1::Record::Entry& partition : stored.entries()) {
    record.model_id = partition.model_id();
    absl::StatusOr<Entry> entry = Read(partition, options);
    if (!entry.ok()) {
      // The record stays on disk: its backend may be back after the next start.
      Log("record_skipped", {{"error", std::string(entry.status().message())}});
      record.complete = false;
      continue;
    }
    record.digests.insert(std::exchange(entry->fingerprint, partition.fingerprint()));
    record.entries.push_back(*std::move(entry));
  }
  return record;
}

absl::StatusOr<Registry::Entry> Registry::Read(const store::v1::Record::Entry& stored,
                                               const Options& options) const {
  Registration partition = Registration::From(stored);
  KERF_ASSIGN_OR_RETURN(auto source, Parse(partition.payload));
  return Resolve(std::move(source), std::move(partition.weights), options);
}

void Registry::Reindex() {
  std::vector<const Record*> oldest_first;
  oldest_first.reserve(records_.size());
  for (const auto& [name, record] : records_) oldest_first.push_back(&record);
  std::ranges::stable_sort(oldest_first, {}, &Record::time);
  Index index;
  for (const Record* record : oldest_first) index.Add(*record);
  const MutexLock lock(mutex_);
  std::swap(index_, index);
}

absl::Status Registry::Add(std::vector<Entry> entries, std::span<const Digest> required) {
  // Writing it again would change nothing but its age.
  if (retention_.count() == 0 && !mirror_ && IsLatestRecord(entries)) return absl::OkStatus();
  store::v1::Record stored;
  for (const Entry& entry : entries) Encode(entry, *stored.add_entries());
  stored.mutable_options()->Assign(entries[0].options->begin(), entries[0].options->end());
  Record record{.time = TimeFor(entries),
                .model_id = stored.entries(0).model_id(),
                .digests = DigestsIn(stored),
                .entries = std::move(entries)};
  const SealedRecord sealed = SealedRecord::Of(stored, record.time);
  if (mirror_)
    KERF_RETURN_IF_ERROR(mirror_->Publish(record.model_id, sealed, std::exchange(required, {})));

  const MutexLock disk_lock(disk_mutex_);
  KERF_ASSIGN_OR_RETURN(record.file, store_.WriteRecord(sealed, required));
  const Record& added = records_[sealed.name.hex()] = std::move(record);
  {
    const MutexLock lock(mutex_);
    if (added.time > index_.newest) {
      index_.Add(added);
      return absl::OkStatus();
    }
  }
  Reindex();
  return absl::OkStatus();
}

bool Registry::IsLatestRecord(std::span<const Entry> entries) {
  const MutexLock disk_lock(disk_mutex_);
  const MutexLock lock(mutex_);
  const auto first = index_.names.find(entries[0].source->name);
  if (first == index_.names.end()) return false;
  const Record& record = records_.at(first->second.last_record);
  const auto is_last = [&](const Entry& entry) KERF_REQUIRES(mutex_) {
    return index_.names.at(entry.source->name).last_recorded == record.time;
  };
  return std::ranges::equal(entries, record.entries, AreEqual) &&
         *entries[0].options == *record.entries[0].options &&
         std::ranges::all_of(entries, is_last) &&
         FileInfo::Of(record.file.path).value_or(FileInfo()) == record.file;
}

// Later than the names' other records, even if another machine's clock is ahead.
int64_t Registry::TimeFor(std::span<const Entry> entries) const {
  int64_t time = absl::GetCurrentTimeNanos();
  const MutexLock lock(mutex_);
  for (const Entry& entry : entries) {
    const auto known = index_.names.find(entry.source->name);
    if (known != index_.names.end()) time = std::max(time, known->second.last_recorded + 1);
  }
  return time;
}

absl::StatusOr<Registry::Released> Registry::RemoveIf(
    const std::function<bool(const Record&)>& doomed) {
  const MutexLock lock(disk_mutex_);
  KERF_RETURN_IF_ERROR(ReadNewRecords());
  Released released;
  for (const auto& [name, record] : records_) {
    if (!doomed(record)) continue;
    if (unlink(record.file.path.c_str()) != 0 && errno != ENOENT)
      return absl::ErrnoToStatus(errno, "cannot remove a record");
    released.insert(record.digests.begin(), record.digests.end());
  }
  if (released.empty()) return released;
  KERF_RETURN_IF_ERROR(Sync(store_.Folder(Store::kRecords)));
  KERF_RETURN_IF_ERROR(ReadNewRecords());
  return released;
}

absl::StatusOr<Registry::Released> Registry::Delete(const std::string& model_id) {
  bool published = false;
  if (mirror_) {
    KERF_ASSIGN_OR_RETURN(published, mirror_->Unpublish(model_id));
  }
  KERF_ASSIGN_OR_RETURN(Released released, RemoveIf([&](const Record& record) {
                          return record.model_id == model_id;
                        }));
  if (published || !released.empty()) return released;
  return Error(absl::StatusCode::kNotFound, "model %s is not known; 'kerf graphs' lists the names",
               Quote(model_id));
}

bool Registry::HasExpired(const Record& record) const {
  const MutexLock lock(mutex_);
  const auto superseded = [&](const Entry& entry) KERF_REQUIRES(mutex_) {
    const Index::Name& name = index_.names.at(entry.source->name);
    return entry.version ? name.versions.back().version->id != entry.version->id
                         : name.last_recorded > record.time;
  };
  return record.time < absl::ToUnixNanos(absl::Now() - absl::FromChrono(retention_)) &&
         record.complete && std::ranges::all_of(record.entries, superseded);
}

absl::StatusOr<Registry::Released> Registry::Expire(
    const std::function<bool(const Version&)>& in_use) {
  if (retention_.count() == 0) return Released();
  const auto is_used = [&](const Record& record) {
    return std::ranges::any_of(record.entries, [&](const Entry& entry) {
      return entry.version && in_use(*entry.version);
    });
  };
  if (!mirror_)
    return RemoveIf([&](const Record& record) { return HasExpired(record) && !is_used(record); });

  std::vector<FileInfo> used;
  std::vector<FileInfo> expired;
  {
    const MutexLock lock(disk_mutex_);
    for (const auto& [name, record] : records_) {
      if (is_used(record)) {
        used.push_back(record.file);
      } else if (HasExpired(record)) {
        expired.push_back(record.file);
      }
    }
  }
  const std::chrono::nanoseconds retention = retention_;
  for (const FileInfo& file : used) KERF_RETURN_IF_ERROR(mirror_->Renew(file, retention / 4));
  for (const FileInfo& file : expired) KERF_RETURN_IF_ERROR(mirror_->Retire(file, retention));
  return expired.empty() ? Released() : Pull(Mirror::Models::kOnDisk);
}

absl::StatusOr<std::shared_ptr<const Version>> Registry::Find(const GraphName& name,
                                                              std::string_view id) const {
  const auto missing = [&](std::string_view problem) {
    return Error(absl::StatusCode::kNotFound, "model %s %s", Quote(name.ToString()), problem);
  };
  const MutexLock lock(mutex_);
  const auto known = index_.names.find(name);
  if (known == index_.names.end()) return missing("is not known; 'kerf graphs' lists the names");
  const std::span<const Entry> versions = known->second.versions;
  if (versions.empty()) return missing("has no weights yet; they arrive when a host loads the net");
  if (id.empty()) return versions.back().version;
  const auto found = WithId(versions, id);
  if (found == versions.end()) return missing("has no version " + Quote(id));
  return found->version;
}

std::optional<Registry::Entry> Registry::FindClosest(const Entry& entry) const {
  const MutexLock lock(mutex_);
  const std::span<const Entry> versions = index_.VersionsOf(entry.source->name);
  if (versions.empty()) return std::nullopt;
  const auto same = entry.version ? WithId(versions, entry.version->id) : versions.end();
  return same == versions.end() ? versions.back() : *same;
}

std::optional<Registry::Entry> Registry::FindPrevious(const Version& version) const {
  const MutexLock lock(mutex_);
  const std::span<const Entry> versions = index_.VersionsOf(version.name());
  const auto same = WithId(versions, version.id);
  return same == versions.begin() ? std::nullopt : std::optional(*std::prev(same));
}

Registry::Versions Registry::VersionsOf(const GraphName& name) const {
  const MutexLock lock(mutex_);
  return VersionsIn(index_.VersionsOf(name));
}

std::map<GraphName, Registry::Versions> Registry::Snapshot() const {
  std::map<GraphName, Versions> all;
  const MutexLock lock(mutex_);
  for (const auto& [name, known] : index_.names) all[name] = VersionsIn(known.versions);
  return all;
}

bool Registry::HasPayload(std::string_view bytes) const {
  const MutexLock lock(mutex_);
  return index_.payloads.contains(bytes);
}

bool Registry::HasWeightOfSize(int64_t bytes) const {
  const MutexLock lock(mutex_);
  return index_.weight_sizes.contains(bytes);
}

}  // namespace kerf
