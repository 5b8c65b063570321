#include "core/convert.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/text_form.h"
#include "core/model.h"
#include "core/whole/needed_ops.h"

namespace kerf {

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
  const std::vector<NodeId> nodes = NeededOps(graph, graph.outputs());
  const std::string obstacles = ListObstacles(graph, nodes, graph.outputs(), placement);
  if (!obstacles.empty()) return Unsupported("the net has no ONNX form, because of %s", obstacles);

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
