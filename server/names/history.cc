#include "server/names/history.h"

#include <algorithm>
#include <ranges>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

using State = Record::State;

// Of `entries`, the one with that current id, or their end.
template <typename Entries>
auto WithId(Entries& entries, std::string_view id) {
  return std::ranges::find_if(entries,
                              [&](const auto& entry) { return entry.version->current_id == id; });
}

bool HasPosition(const Record& record, int position) {
  return std::ranges::any_of(record.entries, [&](const Record::Entry& entry) {
    return entry.source->name.position == position;
  });
}

}  // namespace

History::History(Records records) : records_(std::move(records)) {
  // A record that has become ready may have kept its time.
  std::ranges::sort(records_, {}, [](const auto& record) {
    return std::tuple(record->time, record->state == State::kReady, record->file.path);
  });
  for (const auto& record : records_) Add(*record);
  revisions_ = Revisions(records_);
}

void History::Add(const Record& record) {
  if (record.state != State::kAcquired) {
    std::erase_if(unready_, [&](const Record* earlier) {
      return earlier->transform_id == record.transform_id;
    });
  }
  if (record.is_unready()) unready_.push_back(&record);
  for (const Record::Entry& entry : record.entries) {
    for (const Port& weight : entry.source->signature.weights)
      weight_sizes_.insert(weight.type.MaxBytes());
    if (record.is_unready()) continue;
    const int position = entry.source->name.position;
    Name& name = names_[position];
    const bool moves_name = record.state == State::kReady && !record.stamp.staged;
    if (moves_name) std::tie(name.newest, name.newest_entry) = std::pair(&record, &entry);
    if (!entry.version) continue;
    const std::string& id = entry.version->current_id;
    aliases_[{position, entry.version->id}] = aliases_[{position, id}] = id;
    const auto known = WithId(name.versions, id);
    const auto unnamed = WithId(name.by_id, id);
    if (!moves_name) {
      if (known == name.versions.end() && unnamed == name.by_id.end()) name.by_id.push_back(entry);
      continue;
    }
    if (unnamed != name.by_id.end()) name.by_id.erase(unnamed);
    Record::Entry latest = entry;
    if (known != name.versions.end()) {
      if (known->version->id != entry.version->id) latest.version = known->version;
      name.versions.erase(known);
    }
    name.versions.push_back(std::move(latest));
  }
}

std::vector<FileInfo> History::Files() const {
  std::vector<FileInfo> files;
  files.reserve(records_.size());
  for (const auto& record : records_) files.push_back(record->file);
  return files;
}

const History::Name& History::NameAt(int position) const {
  static const Name kUnknown;
  const auto found = names_.find(position);
  return found == names_.end() ? kUnknown : found->second;
}

bool History::is_deleted() const {
  return !records_.empty() && std::ranges::all_of(records_, [](const auto& record) {
    return record->state == State::kDeleted;
  });
}

std::shared_ptr<const Version> History::Find(int position, std::string_view id) const {
  const Name& name = NameAt(position);
  if (id.empty()) return name.versions.empty() ? nullptr : name.versions.back().version;
  const auto alias = aliases_.find({position, std::string(id)});
  if (alias == aliases_.end()) return nullptr;
  const auto ready = WithId(name.versions, alias->second);
  return (ready != name.versions.end() ? ready : WithId(name.by_id, alias->second))->version;
}

absl::Status History::WhyNotFound(const GraphName& name, std::string_view id) const {
  std::string problem = "is not known; 'kerf graphs' lists the names";
  if (NameAt(name.position).newest != nullptr)
    problem = "has no weights yet; they arrive when a host loads the net";
  for (const auto& record : records_) {
    if (record->stamp.staged && HasPosition(*record, name.position))
      problem = "is only in a staged revision; name its version, or promote it";
  }
  for (const Record* record : unready_) {
    if (!HasPosition(*record, name.position)) continue;
    problem = record->state == State::kFailed
                  ? "has no version that is ready, since its transform failed: " + record->error
                  : "has no version that is ready; one is pending until its weights arrive";
  }
  if (!id.empty() && !NameAt(name.position).versions.empty())
    problem = "has no version " + Quote(id);
  return Error(absl::StatusCode::kNotFound, "model %s %s", Quote(name.ToString()), problem);
}

std::shared_ptr<const Version> History::FindEqual(const Version& version) const {
  if (auto found = Find(version.name().position, version.current_id)) return found;
  for (const Record* record : unready_) {
    for (const Record::Entry& entry : record->entries) {
      if (entry.version && entry.version->name() == version.name() &&
          entry.version->current_id == version.current_id)
        return entry.version;
    }
  }
  return nullptr;
}

const Record::Entry* History::FindClosest(const Record::Entry& entry) const {
  const std::vector<Record::Entry>& versions = NameAt(entry.source->name.position).versions;
  if (versions.empty()) return nullptr;
  const auto same = entry.version ? WithId(versions, entry.version->current_id) : versions.end();
  return same == versions.end() ? &versions.back() : &*same;
}

const Record::Entry* History::FindPrevious(const Version& version) const {
  const std::vector<Record::Entry>& versions = NameAt(version.name().position).versions;
  const auto same = WithId(versions, version.current_id);
  return same == versions.begin() ? nullptr : &*std::prev(same);
}

const Record* History::FindTransform(std::string_view id) const {
  for (const auto& record : std::views::reverse(records_)) {
    if (record->transform_id == id && (record->state == State::kReady || record->is_unready()))
      return record.get();
  }
  return nullptr;
}

bool History::HasPayload(const ParsedPayload& source) const {
  return std::ranges::any_of(records_, [&](const auto& record) {
    return std::ranges::any_of(record->entries, [&](const Record::Entry& entry) {
      return entry.source.get() == &source || entry.source->bytes == source.bytes;
    });
  });
}

int64_t History::NextTime() const {
  // By two, which leaves room for the record of a vacancy.
  return std::max(absl::GetCurrentTimeNanos(), records_.empty() ? 0 : records_.back()->time + 2);
}

bool History::IsNewest(const Record& record) const {
  return std::ranges::all_of(record.entries, [&](const Record::Entry& entry) {
    return NameAt(entry.source->name.position).newest == &record;
  });
}

bool History::IsSuperseded(const Record& record) const {
  if (record.state == State::kDeleted || !record.has_all_entries || revisions_.Protects(record))
    return false;
  if (record.state == State::kReady && record.stamp.staged) return true;
  if (record.state == State::kAcquired || record.state == State::kFailed) return true;
  return std::ranges::all_of(record.entries, [&](const Record::Entry& entry) {
    const Name& name = NameAt(entry.source->name.position);
    if (record.state == State::kReady && entry.version)
      return name.versions.back().version->current_id != entry.version->current_id;
    return name.newest != nullptr && name.newest->time > record.time;
  });
}

std::optional<int64_t> History::VacancyFor(const Version& version) const {
  const int position = version.name().position;
  const Name& name = NameAt(position);
  if (WithId(name.versions, version.current_id) != name.versions.end()) return std::nullopt;
  if (name.newest != nullptr) {
    const bool awaits_it =
        !name.newest_entry->version && name.newest_entry->source->bytes == version.source().bytes;
    return awaits_it ? std::optional(name.newest->time + 1) : std::nullopt;
  }
  const bool is_spoken_for = std::ranges::any_of(records_, [&](const auto& record) {
    return record->state == State::kDeleted || HasPosition(*record, position);
  });
  if (is_spoken_for || !version.source().is_self_contained()) return std::nullopt;
  return NextTime();
}

}  // namespace kerf
