#include <algorithm>

#include "artifact/id.h"
#include "base/status.h"
#include "kerf/v1/compiler.pb.h"
#include "server/planning/decode.h"
#include "server/rpc/calls.h"
#include "server/store/commit_queue.h"

namespace kerf::calls {
namespace {

absl::StatusOr<WeightUpload> BeginUpload(const Call& call, const Digest& digest, uint64_t size) {
  const int64_t limit = call.service.limits().weight_bytes;
  if (std::cmp_greater(size, limit))
    return Invalid("weight %s has %d bytes; the limit is %d (limits.weight_bytes)", digest.hex(),
                   size, limit);
  const auto bytes = static_cast<int64_t>(size);
  // A host's digests cannot be known before it sends them, but their sizes can.
  const auto is_expected = [&] {
    return std::ranges::any_of(call.tenant.names().Histories(), [&](const auto& history) {
      return history->HasWeightOfSize(bytes);
    });
  };
  if (call.rights < Rights::kTransform && !is_expected()) {
    KERF_RETURN_IF_ERROR(call.tenant.names().Pull(RecordStore::Scope::kAll));
    if (!is_expected()) {
      return Error(absl::StatusCode::kPermissionDenied,
                   "no registered partition has a weight of %d bytes, and the token has only the "
                   "run right; transform the net against this server",
                   bytes);
    }
  }
  return call.tenant.store().BeginUpload(digest, bytes);
}

}  // namespace

absl::Status FindMissingWeights(const Call& call, const v1::FindMissingWeightsRequest& request,
                                v1::FindMissingWeightsResponse& response) {
  std::vector<Digest> digests;
  for (const std::string& hex : request.sha256()) {
    KERF_ASSIGN_OR_RETURN(Digest digest, planning::DecodeDigest(hex));
    digests.push_back(std::move(digest));
  }
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, call.tenant.FindMissingWeights(digests));
  for (const Digest& digest : missing) response.add_sha256(digest.hex());
  return absl::OkStatus();
}

absl::Status UploadWeights(const Call& call,
                           const std::function<bool(v1::UploadWeightsRequest&)>& next) {
  CommitQueue commits;
  std::optional<WeightUpload> upload;
  std::vector<std::string> uploaded;
  for (v1::UploadWeightsRequest piece; next(piece);) {
    if (!piece.sha256().empty()) {
      if (upload) KERF_RETURN_IF_ERROR(commits.Add(*std::move(upload)));
      upload.reset();
      KERF_ASSIGN_OR_RETURN(const Digest digest, planning::DecodeDigest(piece.sha256()));
      KERF_ASSIGN_OR_RETURN(upload, BeginUpload(call, digest, piece.size()));
      uploaded.push_back(digest.hex());
    }
    if (!upload) return Invalid("a weight's first piece must have its sha256");
    KERF_RETURN_IF_ERROR(upload->Append(piece.data()));
    call.service.metrics.CountUpload(piece.data().size());
  }
  if (!upload) return absl::OkStatus();
  KERF_RETURN_IF_ERROR(commits.Add(*std::move(upload)));
  KERF_RETURN_IF_ERROR(commits.Finish());
  const auto awaited_one = [&](const Record& record) {
    return std::ranges::any_of(uploaded,
                               [&](const auto& hex) { return record.digests.contains(hex); });
  };
  KERF_RETURN_IF_ERROR(call.tenant.names().Refresh());
  for (const auto& history : call.tenant.names().UnreadyHistories())
    call.tenant.deployer().FinishPending(*history, awaited_one, call.cancelled);
  return absl::OkStatus();
}

absl::StatusOr<Usage::Lease> AcquireGraph(const Call& call, const v1::AcquireGraphRequest& request,
                                          v1::AcquireGraphResponse& response) {
  std::vector<WeightInfo> weights;
  for (const v1::Weight& weight : request.weights()) {
    KERF_ASSIGN_OR_RETURN(weights.emplace_back(), planning::DecodeWeight(weight));
  }
  KERF_ASSIGN_OR_RETURN(
      Usage::Lease lease,
      call.tenant.Acquire(request.payload(), weights,
                          /*only_if_registered=*/call.rights < Rights::kTransform, call.cancelled));
  const Version& version = lease.version();
  response.set_model_name(version.name().ToString());
  response.set_model_version(version.id);
  response.set_fingerprint(version.fingerprint().hex());
  for (const Port& input : version.source().signature.inputs) response.add_inputs(input.name);
  response.set_max_run_bytes(call.service.limits().run_bytes);
  return lease;
}

absl::Status DeleteModel(const Call& call, const v1::DeleteModelRequest& request,
                         v1::DeleteModelResponse& response) {
  KERF_ASSIGN_OR_RETURN(const int64_t freed, call.tenant.Delete(request.model_id()));
  response.set_freed_bytes(freed);
  return absl::OkStatus();
}

absl::Status CollectGarbage(const Call& call, const v1::CollectGarbageRequest& request,
                            v1::CollectGarbageResponse& response) {
  const int64_t grace =
      request.has_grace_seconds() ? request.grace_seconds() : kDefaultGrace.count();
  if (grace < 0 || grace > INT32_MAX)
    return Invalid("grace_seconds must be from 0 to %d", INT32_MAX);
  KERF_ASSIGN_OR_RETURN(const Swept swept,
                        call.tenant.collector().CollectAll(std::chrono::seconds(grace)));
  response.set_freed_bytes(swept.freed_bytes);
  response.set_stored_bytes(swept.stored_bytes);
  return absl::OkStatus();
}

absl::Status ListBackends(const Call& call, const v1::ListBackendsRequest& /*request*/,
                          v1::ListBackendsResponse& response) {
  for (const BackendInfo& info : call.service.backends()) {
    v1::ListBackendsResponse::Backend& backend = *response.add_backends();
    backend.set_name(info.name);
    backend.set_version(info.version);
    backend.mutable_precisions()->Assign(info.precisions.begin(), info.precisions.end());
  }
  response.set_cpu(CpuName());
  return absl::OkStatus();
}

}  // namespace kerf::calls
