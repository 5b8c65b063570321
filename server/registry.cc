#include "server/registry.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/passes/check_limits.h"
#include "kerf/store/v1/record.pb.h"
#include "server/log.h"

namespace kerf {
namespace {

// A folder's time is coarse, so one that changed this recently may change again without showing it.
constexpr std::chrono::milliseconds kClockGrain(100);

void Encode(const Registration& partition, const Registry::Entry& entry,
            store::v1::Record::Entry& out) {
  partition.WriteTo(out);
  out.set_model_id(entry.version->payload.model_id);
  out.set_fingerprint(entry.fingerprint);

  if (entry.has_weights) return;
  for (const auto& [name, digest] : entry.version->payload.held)
    out.add_weight_sha256(digest.hex());
}

std::set<std::string> DigestsIn(const store::v1::Record& record) {
  std::set<std::string> digests;
  for (const store::v1::Record::Entry& entry : record.entries()) {
    digests.insert(entry.weight_sha256().begin(), entry.weight_sha256().end());
    digests.insert(entry.fingerprint());
  }
  return digests;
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
  for (const Entry& entry : record.entries) {
    Name& name = names[entry.version->name()];
    name.payload_digests.insert(entry.payload_digest);
    name.last_recorded = record.time;
    for (const Port& weight : entry.version->signature.weights)
      weight_sizes.insert(weight.type.MaxBytes());
    if (!entry.has_weights) continue;
    std::erase_if(name.versions,
                  [&](const Entry& known) { return known.version->id == entry.version->id; });
    name.versions.push_back(entry);
  }
}

absl::StatusOr<Registry::Entry> Registry::Resolve(const Registration& partition) const {
  KERF_RETURN_IF_ERROR(CheckNetSize(partition.payload.size(), limits_));
  KERF_ASSIGN_OR_RETURN(Payload payload, Payload::Parse(partition.payload));
  KERF_RETURN_IF_ERROR(CheckLimits(payload.graph, limits_));
  const auto backend = std::ranges::find(backends_, payload.backend, &Backend::name);
  if (backend == backends_.end()) {
    return Invalid("the net was transformed for backend %s, which this server does not have",
                   Quote(payload.backend));
  }
  if (partition.weights && partition.weights->size() != payload.graph.weights().size()) {
    return Invalid("model %s has the wrong number of weights", Quote(payload.model_id));
  }
  auto version = std::make_shared<Version>(
      std::move(payload), partition.weights.value_or(std::vector<Digest>()), **backend);
  std::string fingerprint = partition.weights ? version->fingerprint.hex() : "";
  return Entry{std::move(version), partition.weights.has_value(),
               Digest::Of(partition.payload).hex(), std::move(fingerprint)};
}

absl::Status Registry::Refresh() {
  const MutexLock lock(disk_mutex_);
  return ReadNewRecords();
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
  for (const store::v1::Record::Entry& partition : stored.entries()) {
    record.model_id = partition.model_id();
    absl::StatusOr<Entry> entry = Resolve(Registration::From(partition));
    if (!entry.ok()) {
      // The record stays on disk: its backend may be back after the next start.
      Log("record_skipped", {{"error", std::string(entry.status().message())}});
      record.complete = false;
      continue;
    }
    entry->fingerprint = partition.fingerprint();
    entry->options.assign(stored.options().begin(), stored.options().end());
    record.digests.insert(entry->version->fingerprint.hex());
    record.entries.push_back(*std::move(entry));
  }
  return record;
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

absl::Status Registry::Add(std::span<const Registration> partitions, std::vector<Entry> entries,
                           std::span<const Digest> required) {
  store::v1::Record stored;
  for (size_t i = 0; i < entries.size(); ++i)
    Encode(partitions[i], entries[i], *stored.add_entries());
  stored.mutable_options()->Assign(entries[0].options.begin(), entries[0].options.end());
  Record record{.model_id = stored.entries(0).model_id(),
                .digests = DigestsIn(stored),
                .entries = std::move(entries)};
  const MutexLock disk_lock(disk_mutex_);
  record.time = absl::GetCurrentTimeNanos();
  KERF_ASSIGN_OR_RETURN(record.file, store_.WriteRecord(stored, record.time, required));
  records_[record.file.name()] = record;
  const MutexLock lock(mutex_);
  index_.Add(record);
  return absl::OkStatus();
}

absl::StatusOr<std::set<std::string>> Registry::RemoveIf(
    const std::function<bool(const Record&)>& doomed) {
  const MutexLock lock(disk_mutex_);
  KERF_RETURN_IF_ERROR(ReadNewRecords());
  std::set<std::string> released;
  for (const auto& [name, record] : records_) {
    if (!doomed(record)) continue;
    if (unlink(record.file.path.c_str()) != 0 && errno != ENOENT)
      return absl::ErrnoToStatus(errno, "cannot remove a record");
    released.insert(record.digests.begin(), record.digests.end());
  }
  if (released.empty()) return released;
  KERF_RETURN_IF_ERROR(SyncFolder(store_.Folder(Store::kRecords)));
  KERF_RETURN_IF_ERROR(ReadNewRecords());
  return released;
}

absl::StatusOr<std::set<std::string>> Registry::Delete(const std::string& model_id) {
  return RemoveIf([&](const Record& record) { return record.model_id == model_id; });
}

absl::StatusOr<std::set<std::string>> Registry::Expire(
    std::chrono::seconds retention, const std::function<bool(const Version&)>& in_use) {
  const int64_t cutoff = absl::ToUnixNanos(absl::Now() - absl::FromChrono(retention));
  return RemoveIf([&](const Record& record) {
    const auto superseded = [&](const Entry& entry) {
      if (in_use(*entry.version)) return false;
      const MutexLock lock(mutex_);
      const Index::Name& name = index_.names.at(entry.version->name());
      return entry.has_weights ? name.versions.back().version->id != entry.version->id
                               : name.last_recorded > record.time;
    };
    return record.time < cutoff && record.complete &&
           std::ranges::all_of(record.entries, superseded);
  });
}

absl::StatusOr<Registry::Entry> Registry::Find(const GraphName& name, std::string_view id) const {
  const auto missing = [&](std::string_view problem) {
    return Error(absl::StatusCode::kNotFound, "model %s %s", Quote(name.ToString()), problem);
  };
  const MutexLock lock(mutex_);
  const auto known = index_.names.find(name);
  if (known == index_.names.end()) return missing("is not known; 'kerf graphs' lists the names");
  const std::vector<Entry>& versions = known->second.versions;
  if (versions.empty()) return missing("has no weights yet; they arrive when a host loads the net");
  if (id.empty()) return versions.back();
  const auto found =
      std::ranges::find_if(versions, [&](const Entry& entry) { return entry.version->id == id; });
  if (found == versions.end()) return missing("has no version " + Quote(id));
  return *found;
}

Registry::Versions Registry::VersionsOf(const GraphName& name) const {
  const MutexLock lock(mutex_);
  const auto known = index_.names.find(name);
  return known == index_.names.end() ? Versions() : VersionsIn(known->second.versions);
}

std::map<GraphName, Registry::Versions> Registry::Snapshot() const {
  std::map<GraphName, Versions> all;
  const MutexLock lock(mutex_);
  for (const auto& [name, known] : index_.names) all[name] = VersionsIn(known.versions);
  return all;
}

bool Registry::HasPayloadOf(const Entry& entry) const {
  const MutexLock lock(mutex_);
  const auto known = index_.names.find(entry.version->name());
  return known != index_.names.end() &&
         known->second.payload_digests.contains(entry.payload_digest);
}

bool Registry::HasWeightOfSize(int64_t bytes) const {
  const MutexLock lock(mutex_);
  return index_.weight_sizes.contains(bytes);
}

}  // namespace kerf
