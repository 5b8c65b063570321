#include "server/tenant/promoter.h"

#include <thread>

#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"

namespace kerf {

absl::StatusOr<Promoter::Switch> Promoter::Promote(const std::string& model_id, int64_t number,
                                                   const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(model_id));
  const Revisions& revisions = history->revisions();
  KERF_ASSIGN_OR_RETURN(const Revision* revision,
                        revisions.Find(model_id, number == 0 ? revisions.last_number() : number));
  KERF_RETURN_IF_ERROR(Load(*revision, cancelled));
  KERF_ASSIGN_OR_RETURN(const Switch made, MakeLive(model_id, revision->number, std::nullopt));
  WaitForOtherServers();
  return made;
}

absl::StatusOr<Promoter::Switch> Promoter::Rollback(const std::string& model_id,
                                                    const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(const auto history, names_.Pull(model_id));
  KERF_ASSIGN_OR_RETURN(const Revision* live, history->revisions().Find(model_id, 0));
  const Revision* previous = history->revisions().previous();
  if (previous == nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "model %s has no revision that was live before revision %d; 'kerf promote "
                 "ID@REVISION' goes to any other",
                 Quote(model_id), live->number);
  }
  KERF_RETURN_IF_ERROR(Load(*previous, cancelled));
  KERF_ASSIGN_OR_RETURN(const Switch made, MakeLive(model_id, previous->number, live->number));
  WaitForOtherServers();
  return made;
}

absl::Status Promoter::Remove(const std::string& model_id, int64_t number) {
  if (number < 1) return Invalid("a revision's number is at least 1");
  const MutexLock lock(deployer_.MutexOf(model_id));
  KERF_ASSIGN_OR_RETURN(const auto history, PullAndStamp(model_id));
  const Revisions& revisions = history->revisions();
  KERF_ASSIGN_OR_RETURN(const Revision* revision, revisions.Find(model_id, number));
  if (revision == revisions.live()) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "revision %d of model %s is live; promote another first, or delete the model",
                 number, Quote(model_id));
  }
  // The first release's records were numbered without the counter.
  if (number == revisions.last_number())
    KERF_RETURN_IF_ERROR(names_.records().CountRevisions(model_id, number, 0).status());
  for (const auto& record : history->records()) {
    if (record->transform_id == revision->record->transform_id)
      KERF_RETURN_IF_ERROR(names_.Remove(*record));
  }
  LogFailureOf([&] { return names_.records().AnnounceSwitch(); });
  return absl::OkStatus();
}

absl::Status Promoter::Load(const Revision& revision, const Cancelled& cancelled) {
  KERF_RETURN_IF_ERROR(CheckIsReady(revision));
  Record record = *revision.record;
  const std::string context =
      absl::StrFormat("revision %d of model %s", revision.number, Quote(record.model_id));
  record.stamp.needs_whole |= stats_.IsCalledWhole(record.model_id);
  if (const std::string obstacle = record.WholeObstacle();
      record.stamp.needs_whole && !obstacle.empty()) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "%s cannot serve the callers of the whole model: %s", context, obstacle);
  }
  if (record.stamp.needs_whole)
    KERF_RETURN_IF_ERROR(Within(context, record.defaults->Load(store_)));
  return Within(context, deployer_.Compile(record, cancelled));
}

absl::StatusOr<std::shared_ptr<const History>> Promoter::PullAndStamp(const std::string& model_id) {
  KERF_RETURN_IF_ERROR(names_.Pull(model_id).status());
  KERF_RETURN_IF_ERROR(names_.StampRevisions(model_id));
  return names_.HistoryOf(model_id);
}

absl::StatusOr<Promoter::Switch> Promoter::MakeLive(const std::string& model_id, int64_t number,
                                                    std::optional<int64_t> from) {
  const MutexLock lock(deployer_.MutexOf(model_id));
  KERF_ASSIGN_OR_RETURN(const auto history, PullAndStamp(model_id));
  KERF_ASSIGN_OR_RETURN(const Revision* revision, history->revisions().Find(model_id, number));
  const Revision* live = history->revisions().live();
  const Switch made{number, live == nullptr ? 0 : live->number};
  if (from && from != made.previous) {
    return Error(absl::StatusCode::kAborted,
                 "someone else has just changed the live revision of model %s; see 'kerf models'",
                 Quote(model_id));
  }
  if (revision != live) {
    RevisionStamp stamp = revision->stamp();
    stamp.staged = false;
    KERF_RETURN_IF_ERROR(names_.Restamp(*revision->record, history->NextTime(), stamp));
    Log("switched", {{"model", model_id},
                     {"revision", std::to_string(number)},
                     {"previous", std::to_string(made.previous)}});
  }
  // The switch is made, and must not be reported as failed.
  LogFailureOf([&] { return names_.records().AnnounceSwitch(); });
  if (from && live != nullptr) {
    RevisionStamp stamp = live->stamp();
    stamp.staged = true;
    LogFailureOf([&] { return names_.Restamp(*live->record, live->record->time, stamp); });
  }
  return made;
}

// One interval until they look, and the others for their fetch.
void Promoter::WaitForOtherServers() const {
  std::this_thread::sleep_for(3 * SwitchInterval(store_.is_cache()));
}

}  // namespace kerf
