#include "core/base/status.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/decode.h"

namespace kerf::calls {

absl::Status FindMissingWeights(Service& service, const v1::FindMissingWeightsRequest& request,
                                v1::FindMissingWeightsResponse& response) {
  for (const std::string& hex : request.sha256()) {
    KERF_ASSIGN_OR_RETURN(const Digest digest, DecodeDigest(hex));
    if (!service.store.HasWeight(digest)) response.add_sha256(hex);
  }
  return absl::OkStatus();
}

absl::Status UploadWeights(Service& service,
                           const std::function<bool(v1::UploadWeightsRequest&)>& next) {
  std::optional<WeightUpload> upload;
  for (v1::UploadWeightsRequest piece; next(piece);) {
    if (!piece.sha256().empty()) {
      if (upload) KERF_RETURN_IF_ERROR(upload->Commit());
      KERF_ASSIGN_OR_RETURN(const Digest digest, DecodeDigest(piece.sha256()));
      KERF_ASSIGN_OR_RETURN(upload, service.store.BeginUpload(digest, piece.size()));
    }
    if (!upload) return Invalid("a weight's first piece must have its sha256");
    KERF_RETURN_IF_ERROR(upload->Append(piece.data()));
    service.metrics.CountUpload(piece.data().size());
  }
  return upload ? upload->Commit() : absl::OkStatus();
}

absl::StatusOr<GraphCache::Lease> AcquireGraph(Service& service,
                                               const v1::AcquireGraphRequest& request,
                                               v1::AcquireGraphResponse& response) {
  std::vector<WeightInfo> weights;
  for (const v1::Weight& weight : request.weights()) {
    KERF_ASSIGN_OR_RETURN(weights.emplace_back(), DecodeWeight(weight));
  }
  KERF_ASSIGN_OR_RETURN(Catalog::Acquired acquired,
                        service.catalog.Acquire(request.payload(), weights));
  response.set_model_name(acquired.version->name().ToString());
  response.set_model_version(acquired.version->id);
  response.set_fingerprint(acquired.version->fingerprint.hex());
  for (const Port& input : acquired.version->signature.inputs) response.add_inputs(input.name);
  return std::move(acquired.lease);
}

absl::Status ListGraphs(Service& service, const v1::ListGraphsRequest& /*request*/,
                        v1::ListGraphsResponse& response) {
  // An embedded service reads the records only when it is asked for them.
  if (service.embedded) KERF_RETURN_IF_ERROR(service.catalog.Restore());
  std::map<Digest, v1::ListGraphsResponse::Graph*> listed;
  for (const auto& [name, versions] : service.catalog.names().Snapshot()) {
    v1::ListGraphsResponse::Name entry;
    entry.set_model_id(name.model_id);
    entry.set_position(name.position);
    if (versions.empty()) *response.add_awaiting_weights() = entry;
    for (const auto& version : versions) {
      auto*& graph = listed[version->fingerprint];
      if (graph == nullptr) {
        const GraphCache::State state = service.catalog.graphs().StateOf(version->fingerprint);
        graph = response.add_graphs();
        graph->set_fingerprint(version->fingerprint.hex());
        graph->set_backend(version->engine.name());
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

absl::Status ListBackends(Service& service, const v1::ListBackendsRequest& /*request*/,
                          v1::ListBackendsResponse& response) {
  for (const auto& engine : service.engines) {
    v1::ListBackendsResponse::Backend& backend = *response.add_backends();
    backend.set_name(engine->name());
    backend.set_version(engine->version());
  }
  return absl::OkStatus();
}

}  // namespace kerf::calls
