#include "base/status.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/decode.h"

namespace kerf::calls {

namespace {

absl::StatusOr<WeightUpload> BeginUpload(const Call& call, const Digest& digest, uint64_t size) {
  const int64_t limit = call.service.limits().weight_bytes;
  if (std::cmp_greater(size, limit))
    return Invalid("weight %s has %d bytes; the limit is %d (limits.weight_bytes)", digest.hex(),
                   size, limit);
  const auto bytes = static_cast<int64_t>(size);
  // A host's digests cannot be known before it sends them, but their sizes can.
  const Registry& registry = call.catalog.registry();
  if (call.rights < Rights::kTransform && !registry.HasWeightOfSize(bytes)) {
    KERF_RETURN_IF_ERROR(call.catalog.PullAll());
    if (!registry.HasWeightOfSize(bytes)) {
      return Error(absl::StatusCode::kPermissionDenied,
                   "no registered partition has a weight of %d bytes, and the token has only the "
                   "run right; transform the net against this server",
                   bytes);
    }
  }
  return call.catalog.store().BeginUpload(digest, bytes);
}

}  // namespace

absl::Status FindMissingWeights(const Call& call, const v1::FindMissingWeightsRequest& request,
                                v1::FindMissingWeightsResponse& response) {
  std::vector<Digest> digests;
  for (const std::string& hex : request.sha256()) {
    KERF_ASSIGN_OR_RETURN(Digest digest, DecodeDigest(hex));
    digests.push_back(std::move(digest));
  }
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing,
                        call.catalog.FindMissingWeights(digests));
  for (const Digest& digest : missing) response.add_sha256(digest.hex());
  return absl::OkStatus();
}

absl::Status UploadWeights(const Call& call,
                           const std::function<bool(v1::UploadWeightsRequest&)>& next) {
  std::optional<WeightUpload> upload;
  for (v1::UploadWeightsRequest piece; next(piece);) {
    if (!piece.sha256().empty()) {
      if (upload) KERF_RETURN_IF_ERROR(upload->Commit());
      upload.reset();
      KERF_ASSIGN_OR_RETURN(const Digest digest, DecodeDigest(piece.sha256()));
      KERF_ASSIGN_OR_RETURN(upload, BeginUpload(call, digest, piece.size()));
    }
    if (!upload) return Invalid("a weight's first piece must have its sha256");
    KERF_RETURN_IF_ERROR(upload->Append(piece.data()));
    call.service.metrics.CountUpload(piece.data().size());
  }
  return upload ? upload->Commit() : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<void>> AcquireGraph(const Call& call,
                                                   const v1::AcquireGraphRequest& request,
                                                   v1::AcquireGraphResponse& response) {
  std::vector<WeightInfo> weights;
  for (const v1::Weight& weight : request.weights()) {
    KERF_ASSIGN_OR_RETURN(weights.emplace_back(), DecodeWeight(weight));
  }
  KERF_ASSIGN_OR_RETURN(
      Catalog::Acquired acquired,
      call.catalog.Acquire(request.payload(), weights,
                           /*only_if_registered=*/call.rights < Rights::kTransform,
                           call.cancelled));
  response.set_model_name(acquired.version->name().ToString());
  response.set_model_version(acquired.version->id);
  response.set_fingerprint(acquired.version->fingerprint.hex());
  for (const Port& input : acquired.version->signature.inputs) response.add_inputs(input.name);
  response.set_max_run_bytes(call.service.limits().run_bytes);
  return std::move(acquired.lease);
}

absl::Status ListGraphs(const Call& call, const v1::ListGraphsRequest& /*request*/,
                        v1::ListGraphsResponse& response) {
  KERF_RETURN_IF_ERROR(call.catalog.PullAll());
  response.set_shared_bytes(call.catalog.SharedBytes());
  std::map<Digest, v1::ListGraphsResponse::Graph*> listed;
  for (const auto& [name, versions] : call.catalog.registry().Snapshot()) {
    v1::ListGraphsResponse::Name entry;
    entry.set_model_id(name.model_id);
    entry.set_position(name.position);
    if (versions.empty()) *response.add_awaiting_weights() = entry;
    for (const auto& version : versions) {
      auto*& graph = listed[version->fingerprint];
      if (graph == nullptr) {
        const GraphCache::State state = call.catalog.StateOf(*version);
        graph = response.add_graphs();
        graph->set_fingerprint(version->fingerprint.hex());
        graph->set_backend(version->backend.name());
        graph->set_compiled(state.compiled);
        graph->set_leases(state.leases);
        graph->set_weight_bytes(WeightBytes(version->payload.graph));
      }
      entry.set_version(version->id);
      entry.set_latest(version == versions.back());
      *graph->add_names() = entry;
    }
  }
  return absl::OkStatus();
}

absl::Status DeleteModel(const Call& call, const v1::DeleteModelRequest& request,
                         v1::DeleteModelResponse& response) {
  KERF_ASSIGN_OR_RETURN(const int64_t freed, call.catalog.Delete(request.model_id()));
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
                        call.catalog.CollectGarbage(std::chrono::seconds(grace)));
  response.set_freed_bytes(swept.freed_bytes);
  response.set_stored_bytes(swept.stored_bytes);
  return absl::OkStatus();
}

absl::Status ListBackends(const Call& call, const v1::ListBackendsRequest& /*request*/,
                          v1::ListBackendsResponse& response) {
  for (const Backend* engine : call.service.backends()) {
    v1::ListBackendsResponse::Backend& backend = *response.add_backends();
    backend.set_name(engine->name());
    backend.set_version(engine->version());
  }
  return absl::OkStatus();
}

}  // namespace kerf::calls
