#include <set>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "core/precision/tuning.h"
#include "kerf/store/v1/record.pb.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

using Listing = v1::ListModelsResponse;

void EncodeGraphs(const Record& record, const GraphLoader& loader, Listing::Revision& out) {
  std::set<std::string> engines;
  std::set<Precision> precisions;
  std::map<Digest, int64_t> memory;
  for (const auto& version : record.Versions()) {
    const BackendInfo& backend = version->executable.backend;
    engines.insert(backend.version.empty()
                       ? backend.name
                       : absl::StrCat(backend.name, " (", backend.version, ")"));
    precisions.insert(version->source().precisions.begin(), version->source().precisions.end());
    memory[version->fingerprint()] = loader.StateOf(*version).bytes;
  }
  out.mutable_engines()->Assign(engines.begin(), engines.end());
  out.set_precision(FormatPrecisions(std::vector(precisions.begin(), precisions.end())));
  for (const auto& [fingerprint, bytes] : memory) out.set_memory_bytes(out.memory_bytes() + bytes);
}

void EncodeCalls(const History& history, const Revision& revision, const CallStats& stats,
                 Listing::Revision& out) {
  CallStats::Latencies latencies;
  const auto add = [&](const CallStats::Totals& totals) {
    out.set_calls(out.calls() + totals.succeeded.count + totals.failed.count);
    out.set_failures(out.failures() + totals.failed.count);
    latencies.Add(totals.latencies);
  };
  add(stats.Of({history.model_id(), Payload::kWhole}, std::to_string(revision.number)));
  for (const Record::Entry& entry : revision.record->entries) {
    if (const auto known = entry.version ? history.FindEqual(*entry.version) : nullptr)
      add(stats.Of(known->name(), known->id));
  }
  out.set_median_seconds(latencies.Quantile(0.5));
  out.set_p99_seconds(latencies.Quantile(0.99));
}

void Encode(const History& history, Tenant& tenant, Listing::Model& model) {
  model.set_model_id(history.model_id());
  for (const Revision& revision : history.revisions().all()) {
    const Record& record = *revision.record;
    Listing::Revision& out = *model.add_revisions();
    out.set_number(revision.number);
    out.set_state(revision.state());
    out.set_live(&revision == history.revisions().live());
    out.set_created(absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                                     absl::FromUnixNanos(revision.stamp().created_at),
                                     absl::UTCTimeZone()));
    if (record.source) out.set_source_sha256(record.source->sha256());
    out.set_error(record.error);
    out.set_whole_obstacle(record.WholeObstacle());
    EncodeGraphs(record, tenant.loader(), out);
    EncodeCalls(history, revision, tenant.stats(), out);
  }
}

template <typename Response>
absl::Status Encode(const absl::StatusOr<Promoter::Switch>& made, Response& response) {
  KERF_RETURN_IF_ERROR(made.status());
  response.set_revision(made->revision);
  response.set_previous(made->previous);
  return absl::OkStatus();
}

}  // namespace

absl::Status ListModels(const Call& call, const v1::ListModelsRequest& request,
                        v1::ListModelsResponse& response) {
  NameIndex& names = call.tenant.names();
  std::vector<std::shared_ptr<const History>> histories;
  if (request.model_id().empty()) {
    KERF_RETURN_IF_ERROR(names.Pull(RecordStore::Scope::kAll));
    histories = names.Histories();
  } else {
    KERF_ASSIGN_OR_RETURN(histories.emplace_back(), names.Pull(request.model_id()));
  }
  for (const auto& history : histories) {
    if (!history->records().empty() && !history->is_deleted())
      Encode(*history, call.tenant, *response.add_models());
  }
  return absl::OkStatus();
}

absl::Status Promote(const Call& call, const v1::PromoteRequest& request,
                     v1::PromoteResponse& response) {
  return Encode(
      call.tenant.promoter().Promote(request.model_id(), request.revision(), call.cancelled),
      response);
}

absl::Status Rollback(const Call& call, const v1::RollbackRequest& request,
                      v1::RollbackResponse& response) {
  return Encode(call.tenant.promoter().Rollback(request.model_id(), call.cancelled), response);
}

absl::Status DeleteRevision(const Call& call, const v1::DeleteRevisionRequest& request,
                            v1::DeleteRevisionResponse& response) {
  KERF_ASSIGN_OR_RETURN(const int64_t freed,
                        call.tenant.DeleteRevision(request.model_id(), request.revision()));
  response.set_freed_bytes(freed);
  return absl::OkStatus();
}

}  // namespace kerf::calls
