#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/v1/compiler.pb.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

// Those that decide which ops a partition has.
std::vector<std::string> CutOptions(const v1::TransformRequest& request) {
  const auto append = [](std::string* out, const v1::PositionRange& range) {
    absl::StrAppend(out, range.first(), "-", range.last());
  };
  return {"block=" + absl::StrJoin(request.blocked_positions(), ",", append),
          "block-op=" + absl::StrJoin(request.blocked_op_types(), ","),
          absl::StrCat("min-ops=", std::max<int64_t>(request.min_ops(), 1)),
          absl::StrFormat("offload=%d", request.offload()),
          absl::StrFormat("offload-lookups=%v", request.offload_lookups()),
          absl::StrFormat("adjust-batch=%v", request.adjust_batch_ops()),
          absl::StrFormat("freeze-initializers=%v", request.freeze_initializers())};
}

absl::Status StoreHeldAttributes(const worker::v1::Response& planned, const Store& store) {
  for (const std::string& bytes : planned.held_attributes()) {
    const Digest digest = Digest::Of(bytes);
    KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing,
                          store.FindMissingWeights({&digest, 1}));
    // No caller could upload it after a compile has found it damaged.
    if (missing.empty() && store.VerifyWeight(digest).ok()) continue;
    KERF_ASSIGN_OR_RETURN(WeightUpload upload, store.BeginUpload(digest, std::ssize(bytes)));
    KERF_RETURN_IF_ERROR(upload.Append(bytes));
    KERF_RETURN_IF_ERROR(upload.Commit());
  }
  return absl::OkStatus();
}

absl::StatusOr<Record> RecordOf(const Call& call, const v1::TransformRequest& request,
                                worker::v1::Response& planned, v1::Report& report) {
  Tenant& tenant = call.tenant;
  const auto options = std::make_shared<const std::vector<std::string>>(CutOptions(request));
  Record record{.model_id = report.model_id(), .stamp = {.staged = request.stage()}};
  for (int i = 0; i < planned.partitions_size(); ++i) {
    KERF_ASSIGN_OR_RETURN(Record::Entry entry, tenant.names().Resolve(planned.partitions(i)));
    entry.options = options;
    for (const Change& change : tenant.loader().ExplainMiss(entry))
      report.mutable_partitions(i)->add_changed(change.description);
    if (entry.version && !call.service.embedded) tenant.usage().NoteUse(entry.version);
    record.entries.push_back(std::move(entry));
  }
  if (planned.has_source()) record.source.reset(planned.release_source());
  if (planned.whole().has_entry()) {
    KERF_ASSIGN_OR_RETURN(record.whole_entry, tenant.names().Resolve(planned.whole().entry()));
  }
  record.SetWhole(std::move(*planned.mutable_whole()));
  return record;
}

// So that the caller uploads those too.
void ListWeightsOfWhole(const Record& record, const Version& whole, v1::Report& report) {
  std::set<std::string> listed(report.held_sha256().begin(), report.held_sha256().end());
  const auto add = [&](const std::string& name, const std::string& sha256) {
    if (sha256.empty() || !listed.insert(sha256).second) return;
    report.add_held_weights(name);
    report.add_held_sha256(sha256);
  };
  for (size_t i = 0; i < whole.weights().size(); ++i)
    add(whole.source().signature.weights[i].name, whole.weights()[i].hex());
  for (const auto& input : record.whole->inputs()) add(input.name(), input.fallback().sha256());
}

// Callers by name must find the whole model ready as soon as it is live.
absl::Status PrepareForCallersByName(bool is_required, Record& record, v1::Report& report) {
  const std::shared_ptr<const Version> whole = record.WholeVersion();
  if (!whole) {
    absl::Status refusal = Unsupported("kerfd cannot run model %s whole: %s",
                                       Quote(record.model_id), record.WholeObstacle());
    if (is_required) return refusal;
    report.add_warnings(absl::StrCat(refusal.message(), "; its callers by name will fail"));
    return absl::OkStatus();
  }
  record.stamp.needs_whole = true;
  ListWeightsOfWhole(record, *whole, report);
  for (const auto& output : record.whole->outputs()) {
    if (!output.obstacle().empty())
      report.add_warnings(
          absl::StrCat(output.obstacle(), "; callers must ask for the other outputs by name"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Transform(const Call& call, const v1::TransformRequest& request,
                       v1::TransformResponse& response) {
  Tenant& tenant = call.tenant;
  KERF_ASSIGN_OR_RETURN(worker::v1::Response planned,
                        call.service.planner().Plan(request, tenant.name(), call.cancelled));
  if (!response.ParseFromString(planned.planned()) ||
      response.report().partitions_size() < planned.partitions_size())
    return absl::InternalError("a worker's plan is malformed");
  v1::Report& report = *response.mutable_report();
  call.span.Set("kerf.model", report.model_id());
  const bool holds_weights =
      request.hold_weights() || request.has_onnx_model() || request.by_name();
  const bool has_graphs =
      !planned.partitions().empty() || planned.whole().has_entry() || request.by_name();
  const bool has_callers = holds_weights && tenant.stats().IsCalledWhole(report.model_id());
  if (!planned.has_whole() || !has_graphs || (call.service.embedded && !holds_weights))
    return absl::OkStatus();

  KERF_RETURN_IF_ERROR(tenant.names().Pull(report.model_id()).status());
  KERF_ASSIGN_OR_RETURN(Record record, RecordOf(call, request, planned, report));
  if (request.by_name() || has_callers)
    KERF_RETURN_IF_ERROR(PrepareForCallersByName(request.by_name(), record, report));
  KERF_RETURN_IF_ERROR(StoreHeldAttributes(planned, tenant.store()));
  KERF_ASSIGN_OR_RETURN(
      const Deployer::Registered registered,
      tenant.deployer().Register(std::move(record), request.finish_explicitly(), call.cancelled));
  report.set_revision(registered.revision);
  response.set_pending_id(registered.pending_id);
  return absl::OkStatus();
}

absl::Status FinishTransform(const Call& call, const v1::FinishTransformRequest& request,
                             v1::FinishTransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing,
                        call.tenant.deployer().Finish(request.model_id(), request.pending_id(),
                                                      request.finish_on_upload(), call.cancelled));
  for (const Digest& digest : missing) response.add_missing_sha256(digest.hex());
  return absl::OkStatus();
}

}  // namespace kerf::calls
