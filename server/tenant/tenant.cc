#include "server/tenant/tenant.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/common/without_throwing.h"
#include "server/store/artifacts.h"

namespace kerf {
namespace {

// After this, a pending version is only looked at when something asks for it.
constexpr std::chrono::hours kRecent(1);

// Checks the host's weights against the payload, and returns their digests in its order.
absl::StatusOr<std::vector<Digest>> MatchWeights(const ParsedPayload& source,
                                                 std::span<const WeightInfo> weights) {
  const std::map<std::string, Digest>& held = source.held;
  std::vector<Port> expected;
  for (const Port& port : source.signature.weights) {
    if (!held.contains(port.name)) expected.push_back(port);
  }
  std::vector<TensorView> given;
  std::map<std::string_view, const Digest*> digests;
  for (const WeightInfo& weight : weights) {
    if (!weight.digest) return Invalid("weight %s has no digest", Quote(weight.name));
    given.push_back({weight.name, weight.dtype, weight.dims, {}});
    digests.emplace(weight.name, &*weight.digest);
  }
  KERF_RETURN_IF_ERROR(MatchPorts(expected, given, "weight").status());
  std::vector<Digest> ordered;
  ordered.reserve(source.signature.weights.size());
  for (const Port& port : source.signature.weights) {
    const auto found = held.find(port.name);
    ordered.push_back(found == held.end() ? *digests.at(port.name) : found->second);
  }
  return ordered;
}

bool Any(const Record& /*record*/) { return true; }

}  // namespace

Tenant::Tenant(std::string name, std::unique_ptr<const Store> store,
               std::unique_ptr<RecordStore> records, const Shared& shared)
    : name_(std::move(name)),
      store_(std::move(store)),
      records_(std::move(records)),
      names_(*store_, *records_, shared.journal, shared.backends, shared.config.limits),
      loader_(name_, *store_, names_, usage_, shared.compiler, shared.runtime),
      deployer_(*store_, names_, loader_, shared.runs),
      stats_(name_, shared.metrics),
      promoter_(*store_, names_, deployer_, stats_),
      collector_(*store_, names_, usage_, loader_, shared.policy),
      calls_("calls", shared.config.limits.calls, {}) {}

absl::StatusOr<Usage::Lease> Tenant::Acquire(const std::string& payload,
                                             std::span<const WeightInfo> weights,
                                             bool only_if_registered, const Cancelled& cancelled) {
  KERF_RETURN_IF_ERROR(names_.Refresh());
  KERF_ASSIGN_OR_RETURN(const auto source, names_.Parse(payload));
  if (source->name.is_whole()) return Invalid("the payload is not an Onnxifi op's");
  const std::string& model_id = source->name.model_id;
  if (!names_.HistoryOf(model_id)->HasPayload(*source)) {
    KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(model_id));
    if (only_if_registered && !history->HasPayload(*source)) {
      return Error(absl::StatusCode::kPermissionDenied,
                   "this partition of model %s is not registered, and the token has only the run "
                   "right; transform the net against this server",
                   Quote(model_id));
    }
  }
  KERF_ASSIGN_OR_RETURN(std::vector<Digest> digests, MatchWeights(*source, weights));
  KERF_ASSIGN_OR_RETURN(const Record::Entry entry, names_.Resolve(source, std::move(digests)));
  const Version& version = *entry.version;
  Usage::Lease lease = usage_.TakeLease(
      entry.version, loader_.runtime().graphs().TakeLease(loader_.KeyOf(version.fingerprint())));
  if (!loader_.StateOf(version).loaded) loader_.ExplainMiss(entry);
  KERF_RETURN_IF_ERROR(loader_.Load(entry.version, cancelled));
  const auto has_it = [&](const Record& record) {
    return std::ranges::count(record.entries, entry.fingerprint, &Record::Entry::fingerprint) > 0;
  };
  deployer_.FinishPending(*names_.HistoryOf(model_id), has_it, cancelled);
  KERF_RETURN_IF_ERROR(deployer_.NoteAcquired(entry));
  return lease;
}

std::shared_ptr<const Version> Tenant::FindKnown(const GraphName& name, std::string_view id) const {
  std::shared_ptr<const Version> version = names_.HistoryOf(name.model_id)->Find(name.position, id);
  if (!version) version = usage_.FindLeased(name, id);
  return version;
}

absl::StatusOr<std::shared_ptr<const Version>> Tenant::Find(const GraphName& name,
                                                            std::string_view id,
                                                            const Cancelled& cancelled) {
  if (auto version = FindKnown(name, id)) return version;
  // The disk comes first, since the bucket may be down.
  KERF_RETURN_IF_ERROR(names_.Refresh());
  if (auto version = FindKnown(name, id)) return version;
  KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(name.model_id));
  if (!FindKnown(name, id)) deployer_.FinishPending(*history, Any, cancelled);
  if (auto version = FindKnown(name, id)) return version;
  return names_.HistoryOf(name.model_id)->WhyNotFound(name, id);
}

bool Tenant::CanRun(const Version& version) {
  if (loader_.IsQuarantined(version)) return false;
  if (loader_.StateOf(version).loaded) return true;
  const absl::StatusOr<std::vector<Digest>> missing = FindMissingWeights(version.weights());
  return missing.ok() && missing->empty();
}

// A host asks this before each acquire, so for cached graphs the answer cannot need the bucket.
absl::StatusOr<std::vector<Digest>> Tenant::FindMissingWeights(std::span<const Digest> digests) {
  if (store_is_unreachable_ && AreAllInGraphs(digests)) return std::vector<Digest>();
  absl::StatusOr<std::vector<Digest>> missing = store_->FindMissingWeights(digests);
  if (!missing.ok() && AreAllInGraphs(digests)) return std::vector<Digest>();
  return missing;
}

bool Tenant::AreAllInGraphs(std::span<const Digest> weights) {
  if (!names_.Refresh().ok()) return false;
  std::set<Digest> unknown(weights.begin(), weights.end());
  const auto is_unknown = [&](const Digest& weight) { return unknown.contains(weight); };
  const auto strike = [&](const Version& version) {
    if (std::ranges::none_of(version.weights(), is_unknown)) return;
    if (!loader_.StateOf(version).loaded &&
        !ReadManifest(*store_, ArtifactId::Of(version.fingerprint())).ok())
      return;
    for (const Digest& weight : version.weights()) unknown.erase(weight);
  };
  for (const auto& history : names_.Histories()) {
    for (const auto& record : history->records()) {
      for (const Record::Entry& entry : record->entries) {
        if (entry.version) strike(*entry.version);
      }
    }
  }
  return unknown.empty();
}

int64_t Tenant::SharedBytes() const {
  std::vector<GraphKey> keys;
  for (const auto& history : names_.Histories()) {
    for (const auto& [position, name] : history->names()) {
      for (const auto* entries : {&name.versions, &name.by_id}) {
        for (const Record::Entry& entry : *entries)
          keys.push_back(loader_.KeyOf(entry.version->fingerprint()));
      }
    }
    for (const Revision& revision : history->revisions().all()) {
      const auto& whole = revision.record->whole_entry;
      if (whole && whole->version) keys.push_back(loader_.KeyOf(whole->version->fingerprint()));
    }
  }
  return loader_.runtime().graphs().SharedBytes(keys);
}

absl::StatusOr<int64_t> Tenant::Delete(const std::string& model_id) {
  bool needs_mark = false;
  absl::StatusOr<int64_t> freed = collector_.CollectAfter([&] {
    KERF_ASSIGN_OR_RETURN(needs_mark, deployer_.Delete(model_id));
    return usage_.PinFilesOf(model_id, *store_);
  });
  PruneStats();
  // Afterwards, since the store may have been full.
  if (needs_mark) KERF_RETURN_IF_ERROR(deployer_.MarkDeleted(model_id));
  return freed;
}

absl::StatusOr<int64_t> Tenant::DeleteRevision(const std::string& model_id, int64_t number) {
  absl::StatusOr<int64_t> freed =
      collector_.CollectAfter([&] { return promoter_.Remove(model_id, number); });
  PruneStats();
  return freed;
}

void Tenant::PruneStats() {
  stats_.Prune([this](const GraphName& name, const std::string& version) {
    if (!name.is_whole()) return FindKnown(name, version) != nullptr;
    return names_.HistoryOf(name.model_id)->revisions().Numbered(std::stoll(version)) != nullptr;
  });
}

// A failure shows at the next sync, which logs it.
void Tenant::FollowSwitches() {
  if (store_is_unreachable_ || !names_.HasModels()) return;
  WithoutThrowing([this] {
    KERF_RETURN_IF_ERROR(records_->FetchIfSwitched());
    return names_.Refresh();
  }).IgnoreError();
}

absl::Status Tenant::Sync() {
  absl::Status status = collector_.Sync();
  PruneStats();
  store_is_unreachable_ = absl::IsUnavailable(status);
  return status;
}

void Tenant::FinishRecentPending() {
  if (store_is_unreachable_) return;
  const auto is_recent = [](const Record& record) { return record.file.age() < kRecent; };
  for (const auto& history : names_.UnreadyHistories())
    deployer_.FinishPending(*history, is_recent, nullptr);
}

}  // namespace kerf
