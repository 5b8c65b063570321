#include "server/planning/plan.h"

#include <deque>
#include <thread>

#include "base/status.h"
#include "core/convert.h"
#include "core/transform.h"
#include "kerf/v1/compiler.pb.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/planning/decode.h"
#include "server/planning/explain.h"
#include "server/planning/hand_over.h"
#include "server/planning/report.h"
#include "server/planning/source.h"
#include "server/planning/ways.h"
#include "server/worker/dry_run.h"

namespace kerf::planning {
namespace {

using Backends = std::span<const Backend* const>;

absl::Status InferShapes(const SerializedNet& net, const TransformOptions& options,
                         Backends backends, v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Analysis analysis, Analyze(net, options, backends));
  ReportAnalysis(analysis, response);
  ReportBlobs(analysis, *response.mutable_report());
  return absl::OkStatus();
}

absl::Status Convert(const SerializedNet& net, const TransformOptions& options, Backends backends,
                     v1::TransformResponse& response) {
  if (net.format == ModelFormat::kOnnx) return Invalid("the net is an ONNX model already");
  KERF_ASSIGN_OR_RETURN(Converted result, ConvertCaffe2(net.bytes, options, *backends[0]));
  ReportAnalysis(result.analysis, response);
  response.mutable_report()->mutable_held_weights()->Assign(result.weights.begin(),
                                                            result.weights.end());
  response.set_onnx_model(std::move(result.model));
  return absl::OkStatus();
}

absl::Status Explain(const SerializedNet& net, const TransformOptions& options, Backends backends,
                     v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Transformed result, PlanForService(net, options, backends));
  ReportAnalysis(result.analysis, response);
  ReportPlan(result, backends, *response.mutable_report());
  ReportExplanation(result, *response.mutable_report());
  ReportOperands(result, *response.mutable_report());
  ReportLookups(result, backends, *response.mutable_report());
  WarnOfCache(result, *response.mutable_report());
  ReportWays(result, *response.mutable_report());
  return absl::OkStatus();
}

absl::Status Offload(const SerializedNet& net, const TransformOptions& options, Backends backends,
                     v1::TransformResponse& response, worker::v1::Response& answer) {
  KERF_ASSIGN_OR_RETURN(Transformed result, TransformForService(net, options, backends));
  ReportAnalysis(result.analysis, response);
  ReportPlan(result, backends, *response.mutable_report());
  WarnOfCache(result, *response.mutable_report());
  *(net.format == ModelFormat::kOnnx ? response.mutable_onnx_model()
                                     : response.mutable_caffe2_net()) = std::move(result.net);
  for (const auto& [pass, seconds] : result.analysis.clock.seconds())
    (*answer.mutable_pass_seconds())[pass] = seconds;
  HandOverPartitions(result, answer);
  HandOverWhole(result, answer);
  // Freeing a large plan takes a tenth as long as making it, and the caller need not wait for that.
  std::thread([doomed = std::move(result)] {}).detach();
  return absl::OkStatus();
}

absl::Status PlanForGoal(const v1::TransformRequest& request, const Limits& limits,
                         Backends backends, bool dry_runs, v1::TransformResponse& response,
                         worker::v1::Response& answer) {
  if (request.net_case() == v1::TransformRequest::NET_NOT_SET)
    return Invalid("the request has no net");
  const SerializedNet net = request.has_onnx_model()
                                ? SerializedNet{ModelFormat::kOnnx, request.onnx_model()}
                                : SerializedNet{ModelFormat::kNetDef, request.caffe2_net()};
  KERF_ASSIGN_OR_RETURN(TransformOptions options, DecodeOptions(request));
  options.limits = limits;
  std::deque<DryRunBackend> wary;
  std::vector<const Backend*> wary_backends;
  if (dry_runs) {
    options.dry_run = DryRun;
    for (const Backend* backend : backends) wary_backends.push_back(&wary.emplace_back(*backend));
    backends = wary_backends;
  }
  switch (request.goal()) {
    case v1::GOAL_UNSPECIFIED:
      return Offload(net, options, backends, response, answer);
    case v1::GOAL_SHAPES:
      return InferShapes(net, options, backends, response);
    case v1::GOAL_ONNX:
      return Convert(net, options, backends, response);
    case v1::GOAL_EXPLAIN:
      return Explain(net, options, backends, response);
    default:
      return Unsupported("this server does not know goal %d; upgrade kerfd", request.goal());
  }
}

}  // namespace

absl::Status Plan(std::string_view request, const Limits& limits, Backends backends, bool dry_runs,
                  worker::v1::Response& answer) {
  v1::TransformRequest parsed;
  if (!parsed.ParseFromString(request)) return Invalid("the request is malformed");
  v1::TransformResponse response;
  KERF_RETURN_IF_ERROR(PlanForGoal(parsed, limits, backends, dry_runs, response, answer));
  if (answer.has_whole()) {
    if (auto source = SourceOf(parsed, response)) *answer.mutable_source() = *std::move(source);
  }
  answer.set_planned(response.SerializeAsString());
  return absl::OkStatus();
}

}  // namespace kerf::planning
