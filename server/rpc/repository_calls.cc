// Triton's extensions that cover all models.

#include "base/status.h"
#include "inference/inference.pb.h"
#include "server/rpc/calls.h"
#include "server/tenant/target.h"

namespace kerf::calls {
namespace {

// A model's id and, where that does not run, the names of its partitions.
std::vector<GraphName> NamesOf(const History& history) {
  std::vector<GraphName> names = {{history.model_id(), Payload::kWhole}};
  const Revision* live = history.revisions().live();
  if (live != nullptr && live->record->WholeVersion()) return names;
  for (const auto& [position, name] : history.names())
    names.push_back({history.model_id(), position});
  return names;
}

void AddToIndex(const GraphName& name, const std::string& version, std::string_view problem,
                inference::RepositoryIndexResponse& response) {
  inference::RepositoryIndexResponse::ModelIndex& entry = *response.add_models();
  entry.set_name(name.ToString());
  entry.set_version(version);
  entry.set_state(problem.empty() ? "READY" : "UNAVAILABLE");
  entry.set_reason(problem);
}

void Encode(const CallStats::Duration& duration, inference::StatisticDuration& out) {
  out.set_count(duration.count);
  // JSON has it as a number only if a double can hold it.
  out.set_ns(static_cast<uint64_t>(static_cast<double>(duration.total.count())));
}

void Encode(const Target& target, const CallStats::Totals& totals,
            inference::ModelStatistics& out) {
  out.set_name(target.name.ToString());
  out.set_version(target.version_id);
  out.set_last_inference(
      std::chrono::duration_cast<std::chrono::milliseconds>(totals.last_call.time_since_epoch())
          .count());
  out.set_inference_count(totals.succeeded.count);
  inference::InferStatistics& steps = *out.mutable_inference_stats();
  Encode(totals.succeeded, *steps.mutable_success());
  Encode(totals.failed, *steps.mutable_fail());
  Encode(totals.waiting, *steps.mutable_queue());
  Encode(totals.decoding, *steps.mutable_compute_input());
  Encode(totals.running, *steps.mutable_compute_infer());
  Encode(totals.encoding, *steps.mutable_compute_output());
  Encode({}, *steps.mutable_cache_hit());
  Encode({}, *steps.mutable_cache_miss());
  for (const auto& [requests, runs] : totals.runs) {
    out.set_execution_count(out.execution_count() + runs.count);
    inference::InferBatchStatistics& batch = *out.add_batch_stats();
    batch.set_batch_size(requests);
    Encode({runs.count}, *batch.mutable_compute_input());
    Encode(runs, *batch.mutable_compute_infer());
    Encode({runs.count}, *batch.mutable_compute_output());
  }
}

absl::StatusOr<std::vector<Target>> TargetsOf(const Call& call,
                                              const inference::ModelStatisticsRequest& request) {
  if (!request.name().empty()) {
    KERF_ASSIGN_OR_RETURN(
        Target target, FindTarget(call.tenant, request.name(), request.version(), call.cancelled));
    return request.version().empty() ? VersionsOf(call.tenant, target.name)
                                     : std::vector{std::move(target)};
  }
  KERF_RETURN_IF_ERROR(call.tenant.names().Pull(RecordStore::Scope::kAll));
  std::vector<Target> all;
  for (const auto& history : call.tenant.names().Histories()) {
    for (const GraphName& name : NamesOf(*history))
      std::ranges::move(VersionsOf(call.tenant, name), std::back_inserter(all));
  }
  return all;
}

}  // namespace

absl::Status RepositoryIndex(const Call& call, const inference::RepositoryIndexRequest& request,
                             inference::RepositoryIndexResponse& response) {
  if (!request.repository_name().empty())
    return Invalid("kerfd has one repository, which has no name");
  Tenant& tenant = call.tenant;
  KERF_RETURN_IF_ERROR(tenant.names().Pull(RecordStore::Scope::kAll));
  for (const auto& history : tenant.names().Histories()) {
    for (const GraphName& name : NamesOf(*history)) {
      for (const Target& target : VersionsOf(tenant, name)) {
        const bool is_quarantined = tenant.loader().IsQuarantined(*target.version);
        if (!is_quarantined || !request.ready())
          AddToIndex(name, target.version_id, is_quarantined ? "it is quarantined" : "", response);
      }
    }
    for (const Revision& revision : history->revisions().all()) {
      const absl::Status runs = Target::OfWhole(revision).status();
      if (!runs.ok() && !request.ready())
        AddToIndex({history->model_id(), Payload::kWhole}, std::to_string(revision.number),
                   runs.message(), response);
    }
  }
  return absl::OkStatus();
}

absl::Status ModelStatistics(const Call& call, const inference::ModelStatisticsRequest& request,
                             inference::ModelStatisticsResponse& response) {
  KERF_ASSIGN_OR_RETURN(const std::vector<Target> targets, TargetsOf(call, request));
  for (const Target& target : targets)
    Encode(target, call.tenant.stats().Of(target.name, target.version_id),
           *response.add_model_stats());
  return absl::OkStatus();
}

}  // namespace kerf::calls
