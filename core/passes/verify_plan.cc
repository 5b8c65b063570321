#include "base/status.h"
#include "base/text.h"
#include "core/ir/verify.h"
#include "core/passes/plan.h"

namespace kerf {

absl::Status VerifyPlan(const Graph& graph, const Plan& plan) {
  std::vector<bool> available;
  for (const Value& value : graph.values()) available.push_back(value.producer == kNoNode);
  const auto pass_on = [&](const std::vector<ValueId>& inputs,
                           const std::vector<ValueId>& outputs) {
    for (const ValueId id : inputs) {
      if (id != kNoValue && !available[id])
        return Invalid("%s is needed too early", Quote(graph.value(id).name));
    }
    for (const ValueId id : outputs) available[id] = true;
    return absl::OkStatus();
  };

  std::vector<int> runs(graph.nodes().size());
  const auto run = [&](NodeId id, int backend) {
    if (plan.placement[id].backend == backend) ++runs[id];
  };
  for (const Step& step : plan.steps) {
    if (step.partition) {
      const Partition& partition = plan.partitions[step.index];
      KERF_RETURN_IF_ERROR(Verify(partition.lowered.graph));
      KERF_RETURN_IF_ERROR(pass_on(partition.lowered.inputs, partition.lowered.outputs));
      KERF_RETURN_IF_ERROR(pass_on({}, partition.constants));
      for (const NodeId id : partition.nodes) run(id, partition.backend);
    } else {
      const Node& node = graph.node(step.index);
      KERF_RETURN_IF_ERROR(pass_on(node.inputs, node.outputs));
      run(step.index, kHost);
    }
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (runs[id] != 1) {
      return Invalid("%s runs %d times in its place", Describe(graph.node(id)), runs[id]);
    }
  }
  return pass_on(graph.outputs(), {});
}

}  // namespace kerf
