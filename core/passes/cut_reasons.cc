#include "core/passes/cut_reasons.h"

#include "absl/strings/str_cat.h"

namespace kerf {
namespace {

std::string WhyApart(const Graph& graph, const Plan& plan, const Partition& earlier,
                     const Partition& later, const std::vector<bool>& runs_between,
                     NodeId last_between) {
  if (earlier.backend != later.backend) return "it is on another backend";
  if (graph.node(earlier.nodes[0]).device != graph.node(later.nodes[0]).device)
    return "it is on another device";
  NodeId awaited = last_between;
  for (const ValueId id : later.lowered.inputs) {
    const NodeId producer = graph.value(id).producer;
    if (producer == kNoNode || !runs_between[producer]) continue;
    awaited = producer;
    break;
  }
  if (awaited == kNoNode) return "ops that stay on the host must keep their order";
  return absl::StrCat("it waits for ", Describe(graph.node(awaited)),
                      ", which is on the host: ", plan.placement[awaited].reason);
}

}  // namespace

void ExplainCuts(const Graph& graph, Plan& plan) {
  std::vector<bool> runs_between(graph.nodes().size());
  std::vector<NodeId> between;
  for (const Step& step : plan.steps) {
    if (!step.partition) {
      runs_between[between.emplace_back(step.index)] = true;
      continue;
    }
    Partition& partition = plan.partitions[step.index];
    if (step.index > 0 && partition.cut_reason.empty()) {
      partition.cut_reason = WhyApart(graph, plan, plan.partitions[step.index - 1], partition,
                                      runs_between, between.empty() ? kNoNode : between.back());
    }
    for (const NodeId id : std::exchange(between, {})) runs_between[id] = false;
  }
}

}  // namespace kerf
