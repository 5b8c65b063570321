#include "core/whole/needed_ops.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "core/caffe2/ops/op_def.h"

namespace kerf {

std::vector<NodeId> NeededOps(const Graph& graph, std::span<const ValueId> outputs) {
  std::vector<bool> needed(graph.values().size());
  for (const ValueId id : outputs) needed[id] = true;
  std::vector<NodeId> nodes;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.outputs, [&](ValueId value) { return needed[value]; })) continue;
    nodes.push_back(id);
    for (const ValueId input : node.reads()) needed[input] = true;
  }
  std::ranges::reverse(nodes);
  return nodes;
}

std::string ListObstacles(const Graph& graph, std::span<const NodeId> nodes,
                          std::span<const ValueId> outputs, const Placement& placement) {
  constexpr size_t kMostListed = 20;
  const auto follows_failure = [&](ValueId id) {
    return id != kNoValue && !graph.value(id).has_type() && graph.value(id).producer != kNoNode;
  };
  std::vector<std::string> obstacles;
  int64_t unlisted = 0;
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    if (placement[id].backend != kHost) continue;
    // An op that only lacks a shape because of an earlier one is left out.
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
    const bool is_known = graph.is_onnx() ? node.pinned.empty() : def != nullptr && def->lower;
    if (is_known && std::ranges::any_of(node.inputs, follows_failure) && !obstacles.empty())
      continue;
    if (obstacles.size() < kMostListed) {
      obstacles.push_back(absl::StrCat(Describe(node), ": ", placement[id].reason));
    } else {
      ++unlisted;
    }
  }
  if (unlisted > 0) obstacles.push_back("and " + Count(unlisted, "more op"));
  for (const ValueId id : outputs) {
    if (graph.value(id).has_type() || !obstacles.empty()) continue;
    obstacles.push_back(absl::StrCat("output ", Quote(graph.value(id).name), " has no shape"));
  }
  return absl::StrJoin(obstacles, "; ");
}

}  // namespace kerf
