#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "core/precision/tuning.h"
#include "inference/inference.pb.h"
#include "server/rpc/binding.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

std::string PlatformOf(const Target& target) {
  return "kerf_" + target.version->executable.backend.name;
}

void Encode(const TensorSpec& spec, inference::ModelMetadataResponse::TensorMetadata& out) {
  out.set_name(spec.name);
  out.set_datatype(spec.datatype);
  out.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

template <typename InputOrOutput>
InputOrOutput& Configure(const TensorSpec& spec, InputOrOutput& out) {
  // The names agree, but for that of strings.
  inference::DataType type{};
  if (!inference::DataType_Parse(absl::StrCat("TYPE_", spec.datatype), &type))
    type = inference::TYPE_STRING;
  out.set_name(spec.name);
  out.set_data_type(type);
  out.mutable_dims()->Assign(spec.shape.begin(), spec.shape.end());
  return out;
}

}  // namespace

absl::Status ServerLive(Service& /*service*/, const inference::ServerLiveRequest& /*request*/,
                        inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status ServerReady(Service& service, const inference::ServerReadyRequest& /*request*/,
                         inference::ServerReadyResponse& response) {
  response.set_ready(service.CheckReady().ok());
  return absl::OkStatus();
}

absl::Status ServerMetadata(Service& /*service*/,
                            const inference::ServerMetadataRequest& /*request*/,
                            inference::ServerMetadataResponse& response) {
  response.set_name("kerf");
  response.set_version(KERF_VERSION);
  for (const char* extension :
       {"binary_tensor_data", "model_configuration", "model_repository", "statistics"})
    response.add_extensions(extension);
  return absl::OkStatus();
}

absl::Status ModelReady(const Call& call, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response) {
  const absl::StatusOr<Target> target =
      FindTarget(call.tenant, request.name(), request.version(), call.cancelled);
  response.set_ready(target.ok() && call.tenant.CanRun(*target->version));
  return absl::OkStatus();
}

absl::Status ModelMetadata(const Call& call, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Target target,
                        FindTarget(call.tenant, request.name(), request.version(), call.cancelled));
  response.set_name(request.name());
  response.set_platform(PlatformOf(target));
  if (const std::vector<Precision>& lower = target.version->source().precisions; !lower.empty())
    (*response.mutable_properties())["precision"] = FormatPrecisions(lower);
  for (const Target& sibling : VersionsOf(call.tenant, target.name))
    response.add_versions(sibling.version_id);
  for (const TensorSpec& input : InputsOf(target)) Encode(input, *response.add_inputs());
  for (const TensorSpec& output : OutputsOf(target)) Encode(output, *response.add_outputs());
  return absl::OkStatus();
}

absl::Status ModelConfig(const Call& call, const inference::ModelConfigRequest& request,
                         inference::ModelConfigResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Target target,
                        FindTarget(call.tenant, request.name(), request.version(), call.cancelled));
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform(PlatformOf(target));
  config.set_backend(target.version->executable.backend.name);
  for (const TensorSpec& input : InputsOf(target))
    Configure(input, *config.add_input()).set_optional(input.is_optional);
  for (const TensorSpec& output : OutputsOf(target)) Configure(output, *config.add_output());
  return absl::OkStatus();
}

}  // namespace kerf::calls
