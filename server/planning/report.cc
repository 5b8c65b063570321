#include "server/planning/report.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/text.h"
#include "core/precision/operands.h"
#include "core/precision/tuning.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::planning {
namespace {

void ReportPartition(const Graph& graph, const Partition& partition, v1::Report::Partition& out) {
  const Lowered& lowered = partition.lowered;
  out.set_net_pos(partition.net_pos);
  for (const int position : PositionsOf(graph, partition.nodes)) out.add_ops(position);
  for (const ValueId id : lowered.inputs) EncodeBounds(graph.value(id), *out.add_inputs());
  for (const ValueId id : lowered.outputs) EncodeBounds(graph.value(id), *out.add_outputs());
  for (const ValueId id : lowered.weights) out.add_weights(graph.value(id).name);
  for (const auto& [name, bytes] : partition.held_attributes) out.add_weights(name);
  out.set_cut_reason(partition.cut_reason);
  out.set_batchable(!partition.batching.empty());
  out.set_batch_hazard(partition.batch_hazard);
  out.set_pads(partition.pads);
  out.set_cut(CutId(graph, partition));
  out.set_precision(FormatPrecisions(LowerPrecisionsIn(lowered.graph)));
  for (const ValueId id : UnboundedIn(graph, partition)) out.add_unbounded(graph.value(id).name);
  const Estimate& estimate = partition.estimate;
  out.set_weight_bytes(estimate.weight_bytes);
  out.set_work(estimate.work.most);
  out.set_traffic_bytes(static_cast<int64_t>(std::min(estimate.traffic_bytes.most, 0x1p62)));
}

v1::Report::HostOp& AddHostOp(int position, std::string_view type, std::string_view reason,
                              double work, v1::Report& report) {
  v1::Report::HostOp& out = *report.add_host_ops();
  out.set_net_pos(position);
  out.set_type(Printable(type));
  out.set_reason(reason);
  out.set_work(work);
  return out;
}

// ONNX's Constant ops are weights to the passes. Each counts as the host's if the host needs it,
// and otherwise as an op of the first partition that does.
void ReportConstantOps(const Analysis& analysis, const Plan& plan, v1::Report& report) {
  const Graph& graph = analysis.graph;
  absl::flat_hash_map<ValueId, int> places;
  for (const ValueId id : graph.outputs()) places[id] = kHost;
  for (const Step& step : plan.steps) {
    for (const NodeId id :
         step.partition ? plan.partitions[step.index].nodes : std::vector{step.index}) {
      for (const ValueId input : graph.node(id).reads()) {
        int& place = places.try_emplace(input, step.index).first->second;
        if (!step.partition) place = kHost;
      }
    }
  }
  for (const auto& [position, value] : analysis.constant_ops) {
    const int place = places.try_emplace(value, plan.partitions.empty() ? kHost : 0).first->second;
    if (place == kHost) {
      AddHostOp(position, "Constant", "the host needs its value", /*work=*/0, report);
    } else {
      report.mutable_partitions(place)->add_ops(position);
    }
  }
  for (v1::Report::Partition& partition : *report.mutable_partitions())
    std::ranges::sort(*partition.mutable_ops());
}

}  // namespace

void ReportAnalysis(const Analysis& analysis, v1::TransformResponse& response) {
  const std::vector<std::string>& warnings = analysis.warnings;
  response.mutable_report()->mutable_warnings()->Assign(warnings.begin(), warnings.end());
  for (const auto& [name, text] : analysis.dumps) (*response.mutable_dumps())[name] = text;
}

// In the order in which the blobs first appear.
void ReportBlobs(const Analysis& analysis, v1::Report& report) {
  const std::vector<Value>& values = analysis.graph.values();
  absl::flat_hash_map<std::string_view, size_t> last;
  for (size_t id = 0; id < values.size(); ++id) last[values[id].name] = id;
  for (const Value& value : values) {
    const auto entry = last.extract(value.name);
    if (!entry || value.role == Value::Role::kOmitted) continue;
    v1::Report::Blob& blob = *report.add_blobs();
    EncodeBounds(values[entry.mapped()], *blob.mutable_bounds());
    blob.set_reason(analysis.gaps.of_value[entry.mapped()]);
  }
}

void ReportOperands(const Transformed& result, v1::Report& report) {
  for (v1::Report::Partition& partition : *report.mutable_partitions()) {
    const Graph& graph = result.plan.partitions[partition.position()].lowered.graph;
    for (const Operand& operand : FindOperands(graph)) {
      v1::Report::Operand& out = *partition.add_operands();
      out.set_weight(graph.value(operand.weight).name);
      out.set_bytes(graph.type(operand.weight).MaxBytes());
      out.set_op_type(graph.node(operand.reader).op);
      out.set_op_name(Printable(graph.node(operand.reader).name));
      out.set_precision(Info(graph.value(operand.weight).precision).name);
      for (const PrecisionInfo& info : kPrecisions) {
        if (info.AppliesTo(operand.use)) out.add_precisions(info.name);
      }
    }
  }
}

void ReportPlan(const Transformed& result, std::span<const Backend* const> backends,
                v1::Report& report) {
  const Graph& graph = result.analysis.graph;
  report.set_model_id(result.model_id);
  report.set_whole_obstacle(Printable(result.whole.obstacle));
  std::map<std::string, Digest> held;
  for (const Partition& partition : result.plan.partitions) {
    v1::Report::Partition& out = *report.add_partitions();
    out.set_position(report.partitions_size() - 1);
    out.set_backend(backends[partition.backend]->name());
    ReportPartition(graph, partition, out);
    out.set_backend_version(backends[partition.backend]->version());
    // The server has the attributes from the request, so no caller needs to upload those.
    for (const auto& weight : partition.held) {
      if (!partition.held_attributes.contains(weight.first)) held.insert(weight);
    }
  }
  for (const auto& [name, digest] : held) {
    report.add_held_weights(name);
    report.add_held_sha256(digest.hex());
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Place& place = result.plan.placement[id];
    const Node& node = graph.node(id);
    if (place.backend != kHost) continue;
    AddHostOp(node.position, node.op, place.reason, WorkOf(graph, node).most, report)
        .set_added(result.analysis.added_ops.contains(id));
  }
  if (!result.analysis.constant_ops.empty())
    ReportConstantOps(result.analysis, result.plan, report);
}

}  // namespace kerf::planning
