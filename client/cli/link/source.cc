#include "client/cli/link/source.h"

#include <algorithm>

#include "base/status.h"
#include "client/cli/link/thin.h"
#include "client/cli/link/tuned.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/session.h"
#include "core/onnx/marks.h"
#include "core/precision/tuning.h"
#include "onnx/onnx_pb.h"
#include "server/embedded.h"

namespace kerf::cli {
namespace {

absl::StatusOr<LinkSource> OfCaffe2(Flags flags, const Job& job) {
  LinkSource source;
  v1::TransformRequest request = job.request;
  request.set_goal(v1::GOAL_ONNX);
  request.clear_tunings();
  for (v1::Weight& weight : *request.mutable_weights()) {
    const auto tensor = job.weights.find(weight.name());
    if (tensor == job.weights.end()) {
      weight.clear_sha256();
      continue;
    }
    if (weight.sha256().empty()) weight.set_sha256(Digest::Of(tensor->second.bytes).hex());
    source.weights[weight.sha256()] = WeightReader::Of(tensor->second.bytes);
  }
  flags.server.clear();  // That would take the right to transform.
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse converted,
                        Ask(*client, request, flags, "converting"));
  PrintWarnings(converted.report());
  KERF_ASSIGN_OR_RETURN(const auto marked, planning::SourceOfConverted(request, converted));
  source.model = marked.onnx_model();
  return source;
}

absl::StatusOr<LinkSource> OfOnnx(const Flags& flags, const Job& job) {
  LinkSource source{job.request.onnx_model(), job.onnx->weights(), flags.model_id};
  onnx::ModelProto model;
  if (!model.ParseFromString(source.model)) return Invalid("the model is nested too deep");
  if (flags.freeze_initializers) {
    FreezeInitializers(*model.mutable_graph());
    source.model = model.SerializeAsString();
  }
  if (const std::optional<std::string> id = ThinModelId(model)) {
    source.model_id = *id;
    source.is_thin = true;
    if (std::ranges::count(model.metadata_props(), kTunedKey, &onnx::StringStringEntryProto::key) >
        0)
      PrintWarning(
          "a tuned thin model links as its exact source; link that with --recipe to keep the "
          "recipe");
  }
  return source;
}

}  // namespace

absl::StatusOr<LinkSource> LinkSource::Read(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(Job read, ReadJob(flags, v1::GOAL_UNSPECIFIED));
  auto job = std::make_shared<const Job>(std::move(read));
  KERF_ASSIGN_OR_RETURN(LinkSource source, Of(flags, *job));
  source.job = std::move(job);
  return source;
}

absl::StatusOr<LinkSource> LinkSource::Of(const Flags& flags, const Job& job) {
  KERF_ASSIGN_OR_RETURN(LinkSource source, job.onnx ? OfOnnx(flags, job) : OfCaffe2(flags, job));
  if (!job.request.tunings().empty()) KERF_RETURN_IF_ERROR(ApplyRecipe(flags, job, source));
  return source;
}

}  // namespace kerf::cli
