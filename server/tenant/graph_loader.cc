#include "server/tenant/graph_loader.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/common/log.h"
#include "server/store/artifacts.h"
#include "server/tracing/span.h"

namespace kerf {

Loadable GraphLoader::LoadableOf(std::shared_ptr<const Version> version) {
  Loadable graph{KeyOf(version->fingerprint()), version->name().ToString(),
                 version->executable.backend.index};
  // A load has a thread of its own, and belongs to the trace of the call that starts it.
  graph.obtain = [this, version = std::move(version),
                  span = tracing::Span::Current()](const LoadFiles& load) {
    const tracing::Within within(span);
    return Obtain(version, [&](const GraphFiles& files) {
      return tracing::Traced("load", [&] { return load(files); });
    });
  };
  return graph;
}

absl::Status GraphLoader::Obtain(const std::shared_ptr<const Version>& version,
                                 const LoadFiles& load) {
  std::list<const Version*>::iterator ours;
  {
    const MutexLock lock(mutex_);
    ours = loading_.insert(loading_.end(), version.get());
  }
  const absl::Cleanup done = [&] {
    const MutexLock lock(mutex_);
    loading_.erase(ours);
  };
  KERF_RETURN_IF_ERROR(usage_.RestoreFilesOf(version->fingerprint()));
  return compiler_.Obtain(
      {version->executable, store_, tenant_, [&] { return CauseOfCompile(version); }, load});
}

std::set<std::string> GraphLoader::DigestsBeingLoaded() const {
  std::set<std::string> digests;
  const MutexLock lock(mutex_);
  for (const Version* version : loading_) {
    digests.insert(version->fingerprint().hex());
    for (const Digest& weight : version->weights()) digests.insert(weight.hex());
  }
  return digests;
}

std::vector<Change> GraphLoader::ExplainMiss(const Record::Entry& entry) const {
  const auto history = names_.HistoryOf(entry.source->name.model_id);
  const Record::Entry* previous = history->FindClosest(entry);
  if (previous == nullptr) return {};
  std::vector<Change> changes = ChangesBetween(*previous, entry);
  if (changes.empty() && entry.version && !StateOf(*entry.version).loaded &&
      IsOnlyForOtherCpus(store_, entry.version->fingerprint()))
    changes.push_back({"cpu", "CPU"});
  const auto describe = [](std::string* out, const Change& change) { *out += change.description; };
  if (!changes.empty()) {
    Log("miss", {{"model", entry.source->name.ToString()},
                 {"changed", absl::StrJoin(changes, ", ", describe)}});
  }
  return changes;
}

std::string_view GraphLoader::CauseOfCompile(const std::shared_ptr<const Version>& version) const {
  if (IsOnlyForOtherCpus(store_, version->fingerprint())) return "cpu";
  const auto history = names_.HistoryOf(version->name().model_id);
  const Record::Entry entry{version->executable.graph.source, version};
  for (const Record::Entry* previous :
       {history->FindClosest(entry), history->FindPrevious(*version)}) {
    if (previous == nullptr) continue;
    const std::vector<Change> changes = ChangesBetween(*previous, entry);
    if (!changes.empty()) return changes[0].cause;
  }
  return "new";
}

}  // namespace kerf
