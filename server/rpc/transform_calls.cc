#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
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

}  // namespace

absl::Status Transform(const Call& call, const v1::TransformRequest& request,
                       v1::TransformResponse& response) {
  Tenant& tenant = call.tenant;
  KERF_ASSIGN_OR_RETURN(worker::v1::Response planned,
                        call.service.planner().Plan(request, tenant.name(), call.cancelled));
  if (!response.ParseFromString(planned.planned()) ||
      response.report().partitions_size() < planned.partitions_size())
    return absl::InternalError("a worker's plan is malformed");
  const bool holds_weights = request.hold_weights() || request.has_onnx_model();
  if (planned.partitions().empty() || (call.service.embedded && !holds_weights))
    return absl::OkStatus();

  KERF_RETURN_IF_ERROR(tenant.names().Pull(response.report().model_id()).status());
  KERF_RETURN_IF_ERROR(StoreHeldAttributes(planned, tenant.store()));
  const auto options = std::make_shared<const std::vector<std::string>>(CutOptions(request));
  std::vector<Record::Entry> entries(planned.partitions_size());
  for (int i = 0; i < planned.partitions_size(); ++i) {
    KERF_ASSIGN_OR_RETURN(entries[i], tenant.names().Resolve(planned.partitions(i)));
    entries[i].options = options;
    for (const Change& change : tenant.loader().ExplainMiss(entries[i]))
      response.mutable_report()->mutable_partitions(i)->add_changed(change.description);
    if (entries[i].version && !call.service.embedded) tenant.usage().NoteUse(entries[i].version);
  }
  Record record{.model_id = response.report().model_id(), .entries = std::move(entries)};
  if (planned.has_source()) record.source.reset(planned.release_source());
  KERF_ASSIGN_OR_RETURN(
      *response.mutable_pending_id(),
      tenant.deployer().Register(std::move(record), request.finish_explicitly(), call.cancelled));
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
