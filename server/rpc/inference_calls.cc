#include "base/status.h"
#include "core/precision/tuning.h"
#include "inference/inference.pb.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

absl::StatusOr<std::shared_ptr<const Version>> FindVersion(const Call& call, std::string_view model,
                                                           std::string_view version) {
  KERF_ASSIGN_OR_RETURN(const GraphName name, GraphName::Parse(model));
  return call.tenant.Find(name, version, call.cancelled);
}

void EncodePort(const Port& port, inference::ModelMetadataResponse::TensorMetadata& out) {
  out.set_name(port.name);
  out.set_datatype(Info(port.type.dtype).inference_name);
  for (const Dim& dim : port.type.dims) out.add_shape(dim.is_constant() ? dim.bound() : -1);
}

}  // namespace

absl::Status ServerLive(Service& /*service*/, const inference::ServerLiveRequest& /*request*/,
                        inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status ServerReady(Service& service, const inference::ServerReadyRequest& /*request*/,
                         inference::ServerReadyResponse& response) {
  response.set_ready(service.ready);
  return absl::OkStatus();
}

absl::Status ServerMetadata(Service& /*service*/,
                            const inference::ServerMetadataRequest& /*request*/,
                            inference::ServerMetadataResponse& response) {
  response.set_name("kerf");
  response.set_version(KERF_VERSION);
  return absl::OkStatus();
}

absl::Status ModelReady(const Call& call, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response) {
  const auto version = FindVersion(call, request.name(), request.version());
  response.set_ready(version.ok() && call.tenant.CanRun(**version));
  return absl::OkStatus();
}

absl::Status ModelMetadata(const Call& call, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response) {
  KERF_ASSIGN_OR_RETURN(const auto version, FindVersion(call, request.name(), request.version()));
  response.set_name(request.name());
  response.set_platform("kerf_" + version->executable.backend.name);
  if (!version->source().precisions.empty())
    (*response.mutable_properties())["precision"] = FormatPrecisions(version->source().precisions);
  const auto history = call.tenant.names().HistoryOf(version->name().model_id);
  for (const Record::Entry& sibling : history->NameAt(version->name().position).versions)
    response.add_versions(sibling.version->id);
  for (const Port& port : version->source().signature.inputs)
    EncodePort(port, *response.add_inputs());
  for (const Port& port : version->source().signature.outputs)
    EncodePort(port, *response.add_outputs());
  return absl::OkStatus();
}

}  // namespace kerf::calls
