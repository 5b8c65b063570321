#include "core/base/status.h"
#include "core/convert.h"
#include "core/transform.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/decode.h"
#include "server/rpc/report.h"

namespace kerf::calls {
namespace {

std::vector<const Backend*> BackendsOf(const Service& service) {
  std::vector<const Backend*> backends;
  backends.reserve(service.engines.size());
  for (const auto& engine : service.engines) backends.push_back(engine.get());
  return backends;
}

absl::Status Register(Service& service, const Transformed& result) {
  std::vector<Catalog::Registration> partitions;
  partitions.reserve(result.plan.partitions.size());
  for (const Partition& partition : result.plan.partitions) {
    partitions.push_back({partition.payload, result.analysis.digests.Of(partition.lowered.graph)});
  }
  return service.catalog.Register(partitions, /*compile=*/!service.embedded);
}

absl::Status InferShapes(const Service& service, const SerializedNet& net,
                         const TransformOptions& options, v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Analysis analysis, Analyze(net, options, BackendsOf(service)));
  ReportAnalysis(analysis, response);
  ReportBlobs(analysis, *response.mutable_report());
  return absl::OkStatus();
}

absl::Status Convert(const Service& service, const SerializedNet& net,
                     const TransformOptions& options, v1::TransformResponse& response) {
  if (net.format == ModelFormat::kOnnx) return Invalid("the net is an ONNX model already");
  KERF_ASSIGN_OR_RETURN(Converted result, ConvertCaffe2(net.bytes, options, *service.engines[0]));
  ReportAnalysis(result.analysis, response);
  response.mutable_report()->mutable_held_weights()->Assign(result.weights.begin(),
                                                            result.weights.end());
  response.set_onnx_model(std::move(result.model));
  return absl::OkStatus();
}

absl::Status Offload(Service& service, const SerializedNet& net, const TransformOptions& options,
                     v1::TransformResponse& response) {
  const std::vector<const Backend*> backends = BackendsOf(service);
  const bool is_onnx = net.format == ModelFormat::kOnnx;
  KERF_ASSIGN_OR_RETURN(Transformed result, kerf::Transform(net, options, backends));
  if (!service.embedded || options.hold_weights || is_onnx)
    KERF_RETURN_IF_ERROR(Register(service, result));
  ReportAnalysis(result.analysis, response);
  ReportPlan(result, backends, *response.mutable_report());
  *(is_onnx ? response.mutable_onnx_model() : response.mutable_caffe2_net()) =
      std::move(result.net);
  return absl::OkStatus();
}

}  // namespace

absl::Status Transform(Service& service, const v1::TransformRequest& request,
                       v1::TransformResponse& response) {
  if (request.net_case() == v1::TransformRequest::NET_NOT_SET)
    return Invalid("the request has no net");
  const SerializedNet net = request.has_onnx_model()
                                ? SerializedNet{ModelFormat::kOnnx, request.onnx_model()}
                                : SerializedNet{ModelFormat::kNetDef, request.caffe2_net()};
  KERF_ASSIGN_OR_RETURN(const TransformOptions options, DecodeOptions(request));
  switch (request.goal()) {
    case v1::GOAL_UNSPECIFIED:
      return Offload(service, net, options, response);
    case v1::GOAL_SHAPES:
      return InferShapes(service, net, options, response);
    case v1::GOAL_ONNX:
      return Convert(service, net, options, response);
    default:
      return Unsupported("this server does not know goal %d; upgrade kerfd", request.goal());
  }
}

}  // namespace kerf::calls
