#include "server/rpc/plan.h"

#include "backends/onnxifi/loader.h"
#include "base/status.h"
#include "base/text.h"
#include "core/convert.h"
#include "core/transform.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/decode.h"
#include "server/rpc/explain.h"
#include "server/rpc/report.h"
#include "server/workers/pool.h"
#include "server/workers/protocol.h"

namespace kerf::calls {
namespace {

using Backends = std::span<const Backend* const>;

absl::StatusOr<Planned> InferShapes(const SerializedNet& net, const TransformOptions& options,
                                    Backends backends, v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Analysis analysis, Analyze(net, options, backends));
  ReportAnalysis(analysis, response);
  ReportBlobs(analysis, *response.mutable_report());
  return Planned();
}

absl::StatusOr<Planned> Convert(const SerializedNet& net, const TransformOptions& options,
                                Backends backends, v1::TransformResponse& response) {
  if (net.format == ModelFormat::kOnnx) return Invalid("the net is an ONNX model already");
  KERF_ASSIGN_OR_RETURN(Converted result, ConvertCaffe2(net.bytes, options, *backends[0]));
  ReportAnalysis(result.analysis, response);
  response.mutable_report()->mutable_held_weights()->Assign(result.weights.begin(),
                                                            result.weights.end());
  response.set_onnx_model(std::move(result.model));
  return Planned();
}

absl::StatusOr<Planned> Explain(const SerializedNet& net, const TransformOptions& options,
                                Backends backends, v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Transformed result, PlanOnly(net, options, backends));
  ReportAnalysis(result.analysis, response);
  ReportPlan(result, backends, *response.mutable_report());
  ReportExplanation(result, *response.mutable_report());
  return Planned();
}

absl::StatusOr<Planned> Offload(const SerializedNet& net, const TransformOptions& options,
                                Backends backends, v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(Transformed result, Transform(net, options, backends));
  ReportAnalysis(result.analysis, response);
  ReportPlan(result, backends, *response.mutable_report());
  *(net.format == ModelFormat::kOnnx ? response.mutable_onnx_model()
                                     : response.mutable_caffe2_net()) = std::move(result.net);
  Planned planned{.pass_seconds = result.analysis.clock.seconds()};
  for (Partition& partition : result.plan.partitions) {
    planned.partitions.push_back(
        {std::move(partition.payload), result.analysis.digests.Of(partition.lowered.graph)});
  }
  return planned;
}

}  // namespace

absl::StatusOr<Planned> Plan(const v1::TransformRequest& request, const Limits& limits,
                             Backends backends, v1::TransformResponse& response) {
  if (request.net_case() == v1::TransformRequest::NET_NOT_SET)
    return Invalid("the request has no net");
  const SerializedNet net = request.has_onnx_model()
                                ? SerializedNet{ModelFormat::kOnnx, request.onnx_model()}
                                : SerializedNet{ModelFormat::kNetDef, request.caffe2_net()};
  KERF_ASSIGN_OR_RETURN(TransformOptions options, DecodeOptions(request));
  options.limits = limits;
  switch (request.goal()) {
    case v1::GOAL_UNSPECIFIED:
      return Offload(net, options, backends, response);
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

absl::StatusOr<Planned> PlanInWorker(const v1::TransformRequest& request, const Config& config,
                                     WorkerPool& pool, const Cancelled& cancelled,
                                     v1::TransformResponse& response) {
  const ServerLimits& limits = config.limits;
  worker::v1::Request call;
  call.mutable_plan()->set_config(config.text);
  call.mutable_plan()->set_config_folder(config.folder.string());
  call.mutable_plan()->set_request(request.SerializeAsString());
  const absl::StatusOr<std::string> bytes = pool.Call(
      WorkerCommand(config.backends[0], limits.compile_memory_bytes), call.SerializeAsString(),
      std::chrono::seconds(limits.compile_seconds), IsSuccess, cancelled);
  if (absl::IsAborted(bytes.status()) || absl::IsDeadlineExceeded(bytes.status())) {
    return Error(absl::IsAborted(bytes.status()) ? absl::StatusCode::kInternal
                                                 : absl::StatusCode::kDeadlineExceeded,
                 "the model could not be planned: %s; check that it is valid, and that planning it "
                 "fits limits.compile_seconds and limits.compile_memory_bytes",
                 bytes.status().message());
  }
  KERF_RETURN_IF_ERROR(bytes.status());
  KERF_ASSIGN_OR_RETURN(const worker::v1::Response answer, ParseResponse(*bytes));
  if (!response.ParseFromString(answer.planned()))
    return absl::InternalError("a worker's plan is malformed");
  Planned planned{.pass_seconds = {answer.pass_seconds().begin(), answer.pass_seconds().end()}};
  for (const store::v1::Record::Entry& entry : answer.partitions())
    planned.partitions.push_back(Registration::From(entry));
  return planned;
}

absl::Status WorkerPlanner::Answer(const worker::v1::Request::Plan& call,
                                   worker::v1::Response& answer) {
  KERF_ASSIGN_OR_RETURN(const Config config, ParseConfig(call.config(), call.config_folder()));
  std::vector<const Backend*> backends;
  for (const Config::Backend& backend : config.backends) {
    if (backends.size() == backends_.size()) {
      KERF_ASSIGN_OR_RETURN(
          std::unique_ptr<Engine> engine,
          onnxifi::LoadEngine(backend.name, backend.library, backend.layout, backend.traits));
      backends_.push_back(std::move(engine));
    }
    backends.push_back(backends_[backends.size()].get());
  }
  v1::TransformRequest request;
  v1::TransformResponse response;
  if (!request.ParseFromString(call.request())) return Invalid("the request is malformed");
  KERF_ASSIGN_OR_RETURN(const Planned planned, Plan(request, config.limits, backends, response));
  answer.set_planned(response.SerializeAsString());
  answer.mutable_pass_seconds()->insert(planned.pass_seconds.begin(), planned.pass_seconds.end());
  for (const Registration& partition : planned.partitions)
    partition.WriteTo(*answer.add_partitions());
  return absl::OkStatus();
}

}  // namespace kerf::calls
