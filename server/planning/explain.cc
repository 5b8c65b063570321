#include "server/planning/explain.h"

#include "base/text.h"
#include "core/onnx/fuse/lookups.h"
#include "core/onnx/ops/required_sizes.h"
#include "core/passes/explain.h"
#include "kerf/v1/compiler.pb.h"
#include "server/planning/op_counts.h"
#include "server/planning/report.h"

namespace kerf::planning {
namespace {

void EncodeOp(const Transformed& result, NodeId id, v1::Explanation::Op& out) {
  const Graph& graph = result.analysis.graph;
  const Node& node = graph.node(id);
  out.set_net_pos(node.position);
  out.set_type(Printable(node.op));
  out.set_name(Printable(result.analysis.source_names[node.position]));
  out.set_reason(result.plan.placement[id].reason);
  for (const ValueId input : node.reads()) out.add_inputs(input);
  for (const ValueId output : node.outputs) {
    if (graph.value(output).role != Value::Role::kOmitted) out.add_outputs(output);
  }
}

// The graph has them as weights.
void EncodeConstantOps(const Analysis& analysis, v1::Report& report) {
  for (const v1::Report::HostOp& op : report.host_ops()) {
    const auto constant = analysis.constant_ops.find(op.net_pos());
    if (constant == analysis.constant_ops.end()) continue;
    v1::Explanation::Op& out = *report.mutable_explanation()->add_ops();
    out.set_net_pos(op.net_pos());
    out.set_type(op.type());
    out.set_name(Printable(analysis.source_names[op.net_pos()]));
    out.set_reason(op.reason());
    out.add_outputs(constant->second);
  }
}

void EncodeGraph(const Transformed& result, v1::Explanation& out) {
  const Graph& graph = result.analysis.graph;
  for (const Value& value : graph.values()) EncodeBounds(value, *out.add_tensors());
  out.mutable_inputs()->Assign(graph.inputs().begin(), graph.inputs().end());
  out.mutable_outputs()->Assign(graph.outputs().begin(), graph.outputs().end());
  out.mutable_weights()->Assign(graph.weights().begin(), graph.weights().end());
  for (const Step& step : result.plan.steps) {
    for (const NodeId id :
         step.partition ? result.plan.partitions[step.index].nodes : std::vector{step.index}) {
      v1::Explanation::Op& op = *out.add_ops();
      EncodeOp(result, id, op);
      if (step.partition) op.set_partition(step.index);
    }
  }
}

void EncodeRequiredSizes(const Graph& graph, v1::Explanation& out) {
  if (!graph.is_onnx()) return;
  const SymbolBounds required = onnx_ops::RequiredSizes(graph);
  for (const ValueId id : graph.inputs()) {
    const Shape dims = graph.value(id).type.value_or(TensorType()).dims;
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      const auto size = required.find(dims[axis].ToString());
      if (size == required.end()) continue;
      v1::Explanation::RequiredSize& entry = *out.add_required_sizes();
      entry.set_tensor(id);
      entry.set_axis(axis);
      entry.set_size(size->second);
    }
  }
}

}  // namespace

void ReportExplanation(const Transformed& result, v1::Report& report) {
  const Graph& graph = result.analysis.graph;
  const std::vector<int> reads = CountReads(graph);
  double work = 0;
  for (v1::Report::Partition& out : *report.mutable_partitions()) {
    const Partition& partition = result.plan.partitions[out.position()];
    if (const auto peak = PeakActivationBytes(graph, partition))
      out.set_peak_activation_bytes(*peak);
    const absl::Status paddable = CheckPaddable(graph, partition, reads);
    out.set_padding_safe(paddable.ok());
    if (!paddable.ok()) out.set_padding_hazard(paddable.message());
    work += out.work();
  }
  v1::Explanation& explanation = *report.mutable_explanation();
  explanation.set_offloaded_work(work);
  for (const v1::Report::HostOp& op : report.host_ops()) work += op.work();
  explanation.set_work(work);
  const OpCounts counts = OpCounts::Of(report);
  explanation.set_op_count(counts.all);
  explanation.set_offloaded_op_count(counts.offloaded);
  for (const Opportunity& found : FindOpportunities(graph, result.plan, result.analysis.blocked)) {
    v1::Explanation::Opportunity& out = *explanation.add_opportunities();
    out.set_op_type(Printable(found.op_type));
    out.set_partitions_saved(found.partitions_saved);
    out.set_ops_gained(found.ops_gained);
  }
  EncodeConstantOps(result.analysis, report);
  EncodeGraph(result, explanation);
  EncodeRequiredSizes(graph, explanation);
}

void ReportLookups(const Transformed& result, std::span<const Backend* const> backends,
                   v1::Report& report) {
  for (size_t position = 0; position < result.plan.partitions.size(); ++position) {
    const Partition& partition = result.plan.partitions[position];
    if (!backends[partition.backend]->traits().fuses_lookups) continue;
    for (const FusedLookup& lookup : LookupsIn(partition.lowered.graph)) {
      v1::Explanation::Lookup& out = *report.mutable_explanation()->add_lookups();
      out.set_partition(static_cast<int>(position));
      out.set_pooling(lookup.Describe());
      out.set_result(lookup.result);
      out.set_table(lookup.table);
      out.set_indices(lookup.indices);
      if (lookup.form.bags != lookup_op::Bags::kLengths) out.set_offsets(lookup.bags);
    }
  }
}

}  // namespace kerf::planning
