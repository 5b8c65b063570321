#include "server/tenant/deployer.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/tenant/padding_trial.h"

namespace kerf {
namespace {

using State = Record::State;

constexpr size_t kMostErrorBytes = 2048;

// If so, the same record may well compile later.
bool MayPass(const absl::Status& failure) {
  const std::string why = reason::Of(failure);
  return absl::IsCancelled(failure) || absl::IsUnavailable(failure) ||
         (!why.empty() && why != reason::kCompileFailed);
}

absl::Status NoLongerPending(const std::string& model_id) {
  return Error(absl::StatusCode::kNotFound,
               "the pending version of model %s was deleted or has expired; transform it again",
               Quote(model_id));
}

// Whether a host's acquire could record it.
bool IsForHosts(const Record::Entry& entry) {
  return entry.source->has_host_weights() || entry.source->is_self_contained();
}

bool IsLast(const Record& record, const History& history) {
  return !record.stamp.staged && history.IsNewest(record) &&
         history.records().back().get() == &record;
}

// Staging what is a revision already neither moves it nor takes it out of service.
void KeepPlaceIfStaged(Record& record, const Revisions& revisions) {
  const Revision* equal = revisions.OfTransform(record.transform_id);
  if (record.state != State::kReady || !record.stamp.staged || equal == nullptr ||
      equal->record->state != State::kReady)
    return;
  record.time = equal->record->time;
  record.stamp.staged = equal->record->stamp.staged;
}

}  // namespace

absl::StatusOr<Deployer::Registered> Deployer::Register(Record record, bool finish_explicitly,
                                                        const Cancelled& cancelled) {
  record.transform_id = record.TransformId();
  const auto number = [&] {
    const auto history = names_.HistoryOf(record.model_id);
    const Revision* revision = history->revisions().OfTransform(record.transform_id);
    return revision == nullptr ? 0 : revision->number;
  };
  const std::vector<Digest> weights = record.Weights();
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, store_.FindMissingWeights(weights));
  if (missing.empty()) {
    // A record keeps its weights from the collector while it compiles.
    const bool needs_record =
        !weights.empty() &&
        names_.HistoryOf(record.model_id)->FindTransform(record.transform_id) == nullptr;
    if (needs_record)
      KERF_RETURN_IF_ERROR(Advance(record, State::kAwaitingFinish, /*must_exist=*/false));
    absl::Status status = CompileAndCommit(record, /*must_exist=*/needs_record, cancelled);
    if (status.ok()) return Registered{number()};
    // A weight that turns out to be damaged counts as missing, and the caller uploads it next.
    if (!IsMissingWeight(status)) return status;
  }
  KERF_RETURN_IF_ERROR(Advance(record, finish_explicitly ? State::kAwaitingFinish : State::kPending,
                               /*must_exist=*/false));
  return Registered{number(), record.transform_id};
}

absl::StatusOr<std::vector<Digest>> Deployer::Finish(const std::string& model_id,
                                                     const std::string& pending_id,
                                                     bool finish_on_upload,
                                                     const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(model_id));
  const Record* found = history->FindTransform(pending_id);
  if (found == nullptr || !found->has_all_entries) return NoLongerPending(model_id);
  if (found->state == State::kReady) return std::vector<Digest>();
  Record record = *found;
  record.state = State::kAwaitingFinish;
  KERF_ASSIGN_OR_RETURN(std::vector<Digest> missing, store_.FindMissingWeights(record.Weights()));
  if (missing.empty()) {
    absl::Status status = CompileAndCommit(record, /*must_exist=*/true, cancelled);
    if (status.ok()) return missing;
    if (!IsMissingWeight(status)) return status;
    KERF_ASSIGN_OR_RETURN(missing, store_.FindMissingWeights(record.Weights()));
    if (missing.empty()) return status;
  }
  if (finish_on_upload) KERF_RETURN_IF_ERROR(Advance(record, State::kPending, /*must_exist=*/true));
  return missing;
}

void Deployer::FinishPending(const History& history,
                             const std::function<bool(const Record&)>& chosen,
                             const Cancelled& cancelled) {
  for (const Record* record : history.unready()) {
    if (record->state != State::kPending || !record->has_all_entries || !chosen(*record)) continue;
    LogFailureOf([&] {
      const std::vector<Digest> weights = record->Weights();
      // While none has arrived, one look is enough.
      for (const auto some :
           {std::span(weights).first(weights.empty() ? 0 : 1), std::span(weights)}) {
        KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, store_.FindMissingWeights(some));
        if (!missing.empty()) return absl::OkStatus();
      }
      return CompileAndCommit(*record, /*must_exist=*/true, cancelled);
    });
  }
}

absl::Status Deployer::CompileAndCommit(const Record& record, bool must_exist,
                                        const Cancelled& cancelled) {
  absl::Status status = Compile(record, cancelled);
  if (status.ok()) return Advance(record, State::kReady, must_exist);
  if (MayPass(status)) return status;
  Record failed = record;
  failed.error = Printable(status.message().substr(0, kMostErrorBytes));
  LogFailureOf(
      [&] { return UnlessNotFound(Advance(std::move(failed), State::kFailed, must_exist)); });
  return status;
}

absl::Status Deployer::Compile(const std::shared_ptr<const Version>& version,
                               const Cancelled& cancelled) {
  KERF_RETURN_IF_ERROR(runs_ ? loader_.Load(version, cancelled) : loader_.Precompile(*version));
  loader_.runtime().faults().Pardon(loader_.KeyOf(version->fingerprint()));
  const auto& recipe = version->source().recipe;
  return recipe && recipe->pads() ? TryPadding(version, loader_, cancelled) : absl::OkStatus();
}

absl::Status Deployer::Compile(const Record& record, const Cancelled& cancelled) {
  for (const Record::Entry& entry : record.entries) {
    if (entry.version) KERF_RETURN_IF_ERROR(Compile(entry.version, cancelled));
  }
  const auto whole = record.stamp.needs_whole ? record.WholeVersion() : nullptr;
  if (whole && record.whole_entry) KERF_RETURN_IF_ERROR(Compile(whole, cancelled));
  return absl::OkStatus();
}

absl::Status Deployer::Number(Record& record, const History& history) {
  KERF_RETURN_IF_ERROR(names_.StampRevisions(record.model_id));
  if (const Revision* equal = history.revisions().OfTransform(record.transform_id)) {
    record.stamp.number = equal->number;
    record.stamp.created_at = equal->stamp().created_at;
    return absl::OkStatus();
  }
  record.stamp.created_at = absl::GetCurrentTimeNanos();
  KERF_ASSIGN_OR_RETURN(
      record.stamp.number,
      names_.records().CountRevisions(record.model_id, history.revisions().last_number(), 1));
  return absl::OkStatus();
}

absl::Status Deployer::Advance(Record record, State state, bool must_exist) {
  const MutexLock lock(MutexOf(record.model_id));
  auto history = names_.HistoryOf(record.model_id);
  if (must_exist) {
    KERF_ASSIGN_OR_RETURN(history, names_.Pull(record.model_id));
  }
  const Record* current = history->FindTransform(record.transform_id);
  if (must_exist && current == nullptr) return NoLongerPending(record.model_id);
  const bool is_ready = current != nullptr && current->state == State::kReady;
  // An upload finishes a transform in its own place, so that it overtakes no later one.
  const bool keeps_its_time = record.state == State::kPending;
  if (is_ready && (state == State::kFailed || keeps_its_time)) return absl::OkStatus();
  if (is_ready && state == State::kReady && IsLast(*current, *history) &&
      names_.records().IsIntact(current->file))
    return absl::OkStatus();
  if (!keeps_its_time) record.time = history->NextTime();
  record.state = state;
  KeepPlaceIfStaged(record, history->revisions());
  KERF_RETURN_IF_ERROR(Number(record, *history));
  KERF_RETURN_IF_ERROR(
      names_.Write(record, state == State::kReady ? record.Weights() : std::vector<Digest>()));
  // The change is made, and must not be reported as failed.
  RemoveMoot(record);
  const Revision* was_live = history->revisions().live();
  if (state == State::kReady && !record.stamp.staged && was_live != nullptr &&
      was_live->number != record.stamp.number)
    LogFailureOf([&] { return names_.records().AnnounceSwitch(); });
  return absl::OkStatus();
}

void Deployer::RemoveMoot(const Record& written) {
  const auto history = names_.HistoryOf(written.model_id);
  for (const auto& other : history->records()) {
    const bool is_earlier_state = other->is_unready() && other->state != written.state &&
                                  other->transform_id == written.transform_id;
    const bool is_moot = written.state == State::kReady && other->time <= written.time &&
                         (other->state == State::kFailed || other->state == State::kDeleted);
    if (is_earlier_state || is_moot) LogFailureOf([&] { return names_.Remove(*other); });
  }
}

absl::Status Deployer::NoteAcquired(const Record::Entry& entry) {
  if (!IsForHosts(entry)) return absl::OkStatus();
  const Version& version = *entry.version;
  Record record{.model_id = version.name().model_id, .entries = {entry}};
  const auto has_news_for = [&](const History& history) {
    if (const std::optional<int64_t> time = history.VacancyFor(version)) {
      std::tie(record.state, record.time) = std::pair(State::kReady, *time);
      return true;
    }
    std::tie(record.state, record.time) = std::pair(State::kAcquired, history.NextTime());
    return entry.source->has_host_weights() && !history.is_deleted() && !history.FindEqual(version);
  };
  // Most acquires end here, without waiting for a writer.
  if (!has_news_for(*names_.HistoryOf(record.model_id))) return absl::OkStatus();
  const MutexLock lock(MutexOf(record.model_id));
  KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(record.model_id));
  return has_news_for(*history) ? names_.Write(record, version.weights()) : absl::OkStatus();
}

absl::StatusOr<bool> Deployer::Delete(const std::string& model_id) {
  const MutexLock lock(MutexOf(model_id));
  KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(model_id));
  if (!history->is_deleted()) {
    KERF_ASSIGN_OR_RETURN(const bool existed, names_.RemoveModel(model_id));
    const auto is_for_hosts = [](const auto& record) {
      return record->state == State::kDeleted || std::ranges::any_of(record->entries, IsForHosts);
    };
    if (existed) return std::ranges::any_of(history->records(), is_for_hosts);
  }
  return Error(absl::StatusCode::kNotFound, "model %s is not known; 'kerf graphs' lists the names",
               Quote(model_id));
}

absl::Status Deployer::MarkDeleted(const std::string& model_id) {
  const MutexLock lock(MutexOf(model_id));
  return names_.Write({.model_id = model_id,
                       .state = State::kDeleted,
                       .time = names_.HistoryOf(model_id)->NextTime()});
}

}  // namespace kerf
