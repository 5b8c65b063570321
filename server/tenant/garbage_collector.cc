#include "server/tenant/garbage_collector.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"
#include "server/common/log.h"

namespace kerf {
namespace {

using Scope = RecordStore::Scope;
using State = Record::State;

constexpr std::chrono::hours kLongestMarkInterval(1);
// Longer than any upload takes.
constexpr std::chrono::hours kTimeToFinish(24);
constexpr std::chrono::seconds kLeastTimeToFinish(60);

bool HasVersion(const Record& record, const Version& version) {
  return std::ranges::any_of(record.Versions(), [&](const auto& own) {
    return own->current_id == version.current_id && own->name() == version.name();
  });
}

std::chrono::nanoseconds AgeOf(const Record& record) {
  return std::chrono::nanoseconds(absl::GetCurrentTimeNanos() - record.time);
}

// The default grace is for weights that are about to be registered. An upload may take longer, so
// only a shorter one, which someone has asked for, cuts its time.
bool IsAbandoned(const Record& record, std::chrono::seconds grace) {
  if (record.state == State::kFailed) return AgeOf(record) >= grace;
  return record.state == State::kAwaitingFinish && grace < kDefaultGrace &&
         AgeOf(record) >= std::max(grace, kLeastTimeToFinish);
}

}  // namespace

absl::Status GarbageCollector::Sync() {
  return CollectAfter([this] { return Expire(Scope::kThoseOnDisk); }).status();
}

std::chrono::nanoseconds GarbageCollector::MarkInterval() const {
  if (policy_.retention.count() == 0) return kLongestMarkInterval;
  return std::min<std::chrono::nanoseconds>(std::chrono::nanoseconds(policy_.retention) / 4,
                                            kLongestMarkInterval);
}

absl::Status GarbageCollector::MarkUsed(const Usage::Versions& used) {
  for (const auto& version : used) {
    const auto history = names_.HistoryOf(version->name().model_id);
    for (const auto& record : history->records()) {
      if (HasVersion(*record, *version))
        KERF_RETURN_IF_ERROR(names_.records().MarkUsed(record->file, MarkInterval()));
    }
  }
  return absl::OkStatus();
}

std::optional<std::chrono::nanoseconds> GarbageCollector::LifetimeOf(const History& history,
                                                                     const Record& record) const {
  if (record.state == State::kAwaitingFinish) return kTimeToFinish;
  if (policy_.retention.count() == 0 || !history.IsSuperseded(record)) return std::nullopt;
  // A use may be this much later than its mark.
  return policy_.retention + MarkInterval() + policy_.sync_interval;
}

absl::Status GarbageCollector::Expire(Scope scope) {
  KERF_RETURN_IF_ERROR(names_.Pull(scope));
  const Usage::Versions used = usage_.TakeUsed();
  if (absl::Status marked = MarkUsed(used); !marked.ok()) {
    for (const auto& version : used) usage_.NoteUse(version);
    return marked;
  }
  if (since_start_.elapsed() < policy_.start_up) return absl::OkStatus();
  std::multimap<std::string_view, const Version*> used_by_model;
  for (const auto& version : used) used_by_model.emplace(version->name().model_id, version.get());
  for (const auto& history : names_.Histories()) {
    for (const auto& record : history->records()) {
      const std::optional<std::chrono::nanoseconds> lifetime = LifetimeOf(*history, *record);
      if (!lifetime || AgeOf(*record) < *lifetime) continue;
      const auto [first, last] = used_by_model.equal_range(record->model_id);
      if (std::none_of(first, last,
                       [&](const auto& use) { return HasVersion(*record, *use.second); }))
        KERF_RETURN_IF_ERROR(RemoveIfUnused(*history, *record, *lifetime));
    }
  }
  return names_.Refresh();
}

absl::Status GarbageCollector::RemoveIfUnused(const History& history, const Record& record,
                                              std::chrono::nanoseconds lifetime) {
  if (history.revisions().are_stamped())
    return names_.records().RemoveIfUnused(record.file, lifetime);
  // Or the others' numbers would shift. That counts as a use, so the record goes one lifetime
  // later.
  return names_.StampRevisions(record.model_id);
}

absl::StatusOr<int64_t> GarbageCollector::CollectAfter(
    const std::function<absl::Status()>& remove) {
  const MutexLock lock(mutex_);
  KERF_RETURN_IF_ERROR(remove());
  std::set<std::string> released = names_.TakeReleased();
  if (released.empty()) return 0;
  return Collect({.released = std::move(released)});
}

absl::StatusOr<Swept> GarbageCollector::CollectAll(std::chrono::seconds grace) {
  int64_t freed = 0;
  {
    const MutexLock lock(mutex_);
    KERF_RETURN_IF_ERROR(Expire(Scope::kAll));
    for (const auto& history : names_.UnreadyHistories()) {
      for (const Record* record : history->unready()) {
        if (IsAbandoned(*record, grace)) KERF_RETURN_IF_ERROR(names_.Remove(*record));
      }
    }
    KERF_ASSIGN_OR_RETURN(
        freed,
        Collect({.grace = grace, .released = names_.TakeReleased(), .forget_damaged = true}));
  }
  return store_.Sweep(grace, Needed(), freed);
}

// The store has the records' own digests. These are what their versions are with today's backends.
std::set<std::string> GarbageCollector::Needed() const {
  std::set<std::string> needed = usage_.NeededDigests();
  needed.merge(loader_.DigestsBeingLoaded());
  for (const auto& history : names_.Histories()) {
    for (const auto& record : history->records()) {
      for (const auto& version : record->Versions()) needed.insert(version->fingerprint().hex());
    }
  }
  return needed;
}

absl::StatusOr<int64_t> GarbageCollector::Collect(Collection collection) {
  collection.needed = Needed();
  for (const std::string& hex : collection.released) {
    const std::optional<Digest> digest = Digest::Parse(hex);
    if (digest && !collection.needed.contains(hex))
      loader_.runtime().graphs().Discard(loader_.KeyOf(*digest));
  }
  KERF_ASSIGN_OR_RETURN(const int64_t freed, kerf::Collect(store_, collection));
  if (freed > 0) Log("collected", {{"bytes", std::to_string(freed)}});
  return freed;
}

Share GarbageCollector::ShareInMakingRoom() {
  const auto in_use = [this, loading = loader_.DigestsBeingLoaded()](const std::string& hex) {
    const std::optional<Digest> digest = Digest::Parse(hex);
    if (!digest || loading.contains(hex)) return digest.has_value();
    // A graph in memory keeps its files' room on disk, so one that is idle goes with them.
    GraphCache& graphs = loader_.runtime().graphs();
    graphs.Discard(loader_.KeyOf(*digest));
    const GraphCache::State state = graphs.StateOf(loader_.KeyOf(*digest));
    return state.loaded || state.leases > 0;
  };
  return {store_, {.needed = Needed()}, in_use};
}

}  // namespace kerf
