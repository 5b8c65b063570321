#include "core/passes/print_plan.h"

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace kerf {
namespace {

std::string OnHost(const Graph& graph, NodeId id, const Placement& placement) {
  return absl::StrCat(Describe(graph.node(id)), ": host: ", placement[id].reason, "\n");
}

}  // namespace

std::string PrintPlacement(const Graph& graph, const Placement& placement,
                           std::span<const Backend* const> backends) {
  std::string text;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const int backend = placement[id].backend;
    text += backend == kHost ? OnHost(graph, id, placement)
                             : absl::StrCat(Describe(graph.node(id)), ": backend ",
                                            Quote(backends[backend]->name()), "\n");
  }
  return text;
}

std::string PrintPlan(const Graph& graph, const Plan& plan) {
  std::string text;
  for (const Step& step : plan.steps) {
    if (!step.partition) {
      text += OnHost(graph, step.index, plan.placement);
      continue;
    }
    absl::StrAppend(&text, "partition ", step.index, "\n");
    for (const NodeId id : plan.partitions[step.index].nodes) {
      absl::StrAppend(&text, "  ", Describe(graph.node(id)), "\n");
    }
  }
  return text;
}

}  // namespace kerf
