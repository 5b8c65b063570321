#include "core/convert.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "core/caffe2/ops/op_def.h"
#include "core/ir/text_form.h"
#include "core/model.h"

namespace kerf {
namespace {

// The ops that the outputs depend on, in order.
std::vector<NodeId> NeededOps(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  for (const ValueId id : graph.outputs()) needed[id] = true;
  std::vector<NodeId> nodes;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.outputs, [&](ValueId value) { return needed[value]; })) continue;
    nodes.push_back(id);
    for (const ValueId input : node.inputs) needed[input] = true;
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// Ops that only lack a shape because of an earlier one are left out.
absl::Status ListObstacles(const Graph& graph, std::span<const NodeId> nodes,
                           const Placement& placement) {
  const auto follows_failure = [&](ValueId id) {
    return !graph.value(id).type && graph.value(id).producer != kNoNode;
  };
  std::vector<std::string> obstacles;
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    if (placement[id].backend != kHost) continue;
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
    if (def != nullptr && def->lower && std::ranges::any_of(node.inputs, follows_failure) &&
        !obstacles.empty())
      continue;
    obstacles.push_back(absl::StrCat(Describe(node), ": ", placement[id].reason));
  }
  for (const ValueId id : graph.outputs()) {
    if (graph.value(id).type || !obstacles.empty()) continue;
    obstacles.push_back(absl::StrCat("output ", Quote(graph.value(id).name), " has no shape"));
  }
  if (obstacles.empty()) return absl::OkStatus();
  return Unsupported("the net has no ONNX form, because of %s", absl::StrJoin(obstacles, "; "));
}

}  // namespace

absl::StatusOr<Converted> ConvertCaffe2(std::string_view net, const TransformOptions& options,
                                        const Backend& judge) {
  Converted result;
  KERF_ASSIGN_OR_RETURN(result.analysis, Analyze({ModelFormat::kNetDef, net}, options, {}));
  const Graph& graph = result.analysis.graph;
  const Oracle oracle({{&judge, {.max_graph_tensors = kUnbounded}}});
  const std::array<int, 1> only_backend = {0};
  const PlacementRules rules{result.analysis.blocked, result.analysis.gaps, only_backend,
                             /*offload_lookups=*/true};
  KERF_ASSIGN_OR_RETURN(const Placement placement, PlaceOps(graph, rules, oracle));
  const std::vector<NodeId> nodes = NeededOps(graph);
  KERF_RETURN_IF_ERROR(ListObstacles(graph, nodes, placement));

  KERF_ASSIGN_OR_RETURN(const Lowered lowered,
                        Lower(graph, nodes, graph.outputs(), ModelFormat::kOnnx));
  const Graph& model = lowered.graph;
  for (size_t i = 0; i < lowered.outputs.size(); ++i) {
    const std::string& blob = graph.value(lowered.outputs[i]).name;
    const std::string& name = model.value(model.outputs()[i]).name;
    if (name == blob) continue;
    result.analysis.warnings.push_back(absl::StrCat("ONNX names must be distinct, so the output ",
                                                    Quote(blob), " is called ", Quote(name)));
  }
  for (const ValueId id : model.weights()) result.weights.push_back(model.value(id).name);
  if (options.debug) result.analysis.dumps.emplace_back("3-onnx.txt", PrintGraph(model));
  result.model = WriteModel(model);
  return result;
}

}  // namespace kerf
