#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/convert.h"
#include "core/passes/label.h"
#include "core/transform.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/decode.h"

namespace kerf::calls {
namespace {

void EncodeBounds(const Value& value, v1::TensorBounds& bounds) {
  bounds.set_name(value.name);
  if (!value.type) return;
  bounds.set_dtype(Info(value.type->dtype).name);
  for (const Dim& dim : value.type->dims) {
    bounds.add_dims(dim.bound());
    bounds.add_kinds(static_cast<v1::DimKind>(dim.kind()));
  }
}

// In the order in which the blobs first appear.
void ReportBlobs(const Analysis& analysis, v1::Report& report) {
  const std::vector<Value>& values = analysis.graph.values();
  absl::flat_hash_map<std::string_view, size_t> last;
  for (size_t id = 0; id < values.size(); ++id) last[values[id].name] = id;
  for (const Value& value : values) {
    const auto entry = last.extract(value.name);
    if (!entry) continue;
    v1::Report::Blob& blob = *report.add_blobs();
    EncodeBounds(values[entry.mapped()], *blob.mutable_bounds());
    blob.set_reason(analysis.gaps.of_value[entry.mapped()]);
  }
}

void ReportPlan(const Service& service, const Transformed& result, v1::Report& report) {
  const Graph& graph = result.analysis.graph;
  report.set_model_id(result.model_id);
  std::set<std::string> held;
  for (const Partition& partition : result.plan.partitions) {
    const Lowered& lowered = partition.lowered;
    v1::Report::Partition& out = *report.add_partitions();
    out.set_position(report.partitions_size() - 1);
    out.set_net_pos(partition.net_pos);
    out.set_backend(service.engines[partition.backend]->name());
    for (const NodeId id : partition.nodes) out.add_ops(graph.node(id).position);
    for (const ValueId id : lowered.inputs) EncodeBounds(graph.value(id), *out.add_inputs());
    for (const ValueId id : lowered.outputs) EncodeBounds(graph.value(id), *out.add_outputs());
    for (const ValueId id : lowered.weights) out.add_weights(graph.value(id).name);
    for (const auto& [name, digest] : partition.held) held.insert(name);
    out.set_weight_bytes(Signature::Of(lowered.graph).WeightBytes());
  }
  report.mutable_held_weights()->Assign(held.begin(), held.end());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (result.plan.placement[id].backend != kHost) continue;
    v1::Report::HostOp& out = *report.add_host_ops();
    out.set_net_pos(graph.node(id).position);
    out.set_type(Printable(graph.node(id).op));
    out.set_reason(result.plan.placement[id].reason);
  }
}

absl::Status Register(Service& service, const Plan& plan, const Spec& spec) {
  const WeightDigests digests(spec);
  std::vector<Catalog::Registration> partitions;
  partitions.reserve(plan.partitions.size());
  for (const Partition& partition : plan.partitions) {
    partitions.push_back({partition.payload, digests.Of(partition.lowered.graph)});
  }
  return service.catalog.Register(partitions, /*compile=*/!service.embedded);
}

void ReportAnalysis(const Analysis& analysis, v1::TransformResponse& response) {
  const std::vector<std::string>& warnings = analysis.warnings;
  response.mutable_report()->mutable_warnings()->Assign(warnings.begin(), warnings.end());
  for (const auto& [name, text] : analysis.dumps) (*response.mutable_dumps())[name] = text;
}

absl::Status InferShapes(std::string_view net, const TransformOptions& options,
                         v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Analysis analysis, AnalyzeCaffe2(net, options));
  ReportAnalysis(analysis, response);
  ReportBlobs(analysis, *response.mutable_report());
  return absl::OkStatus();
}

absl::Status Convert(const Service& service, std::string_view net, const TransformOptions& options,
                     v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(Converted result, ConvertCaffe2(net, options, *service.engines[0]));
  ReportAnalysis(result.analysis, response);
  response.mutable_report()->mutable_held_weights()->Assign(result.weights.begin(),
                                                            result.weights.end());
  response.set_onnx_model(std::move(result.model));
  return absl::OkStatus();
}

absl::Status Offload(Service& service, std::string_view net, const TransformOptions& options,
                     v1::TransformResponse& response) {
  std::vector<const Backend*> backends;
  backends.reserve(service.engines.size());
  for (const auto& engine : service.engines) backends.push_back(engine.get());
  KERF_ASSIGN_OR_RETURN(Transformed result, TransformCaffe2(net, options, backends));
  if (!service.embedded || options.hold_weights) {
    KERF_RETURN_IF_ERROR(Register(service, result.plan, options.spec));
  }
  ReportAnalysis(result.analysis, response);
  ReportPlan(service, result, *response.mutable_report());
  response.set_caffe2_net(std::move(result.net));
  return absl::OkStatus();
}

}  // namespace

absl::Status Transform(Service& service, const v1::TransformRequest& request,
                       v1::TransformResponse& response) {
  if (!request.has_caffe2_net()) return Invalid("the request has no net");
  KERF_ASSIGN_OR_RETURN(const TransformOptions options, DecodeOptions(request));
  switch (request.goal()) {
    case v1::GOAL_UNSPECIFIED:
      return Offload(service, request.caffe2_net(), options, response);
    case v1::GOAL_SHAPES:
      return InferShapes(request.caffe2_net(), options, response);
    case v1::GOAL_ONNX:
      return Convert(service, request.caffe2_net(), options, response);
    default:
      return Unsupported("this server does not know goal %d; upgrade kerfd", request.goal());
  }
}

}  // namespace kerf::calls
