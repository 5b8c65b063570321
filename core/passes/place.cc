#include "core/passes/place.h"

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/op_def.h"
#include "core/passes/lower.h"

namespace kerf {
namespace {

// Empty if nothing but a backend's refusal can keep the op on the host.
std::string WhyNotOffloadable(const Graph& graph, NodeId id, const PlacementRules& rules,
                              std::span<const int> reads) {
  const Node& node = graph.node(id);
  if (rules.blocked[id]) return "it is on the blocklist";
  if (!node.pinned.empty()) return node.pinned;
  if (!rules.gaps.of_node[id].empty()) return rules.gaps.of_node[id];
  if (!ops::FindOp(node)->lower) return "kerf has no lowering for this op type";
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value_id : *values) {
      if (reads[value_id] == 0) continue;
      const Value& value = graph.value(value_id);
      if (!value.type) return absl::StrCat(Quote(value.name), " is read but holds no tensor");
      if (const absl::Status status = rules.crosses_edge(*value.type); !status.ok()) {
        return absl::StrCat(Quote(value.name), " cannot leave the host: ", status.message());
      }
    }
  }
  return "";
}

absl::StatusOr<Place> AskBackends(const Graph& graph, NodeId id, const PlacementRules& rules,
                                  Oracle& oracle) {
  const absl::StatusOr<Lowered> lowered = LowerAlone(graph, id);
  if (!lowered.ok()) return Place{.reason = std::string(lowered.status().message())};
  Place place;
  for (const int backend : rules.backends) {
    const absl::Status answer = oracle.Ask(backend, lowered->graph);
    if (answer.ok()) return Place{.backend = backend};
    if (!absl::IsUnimplemented(answer)) return answer;
    absl::StrAppend(&place.reason, place.reason.empty() ? "" : "; ", answer.message());
  }
  return place;
}

}  // namespace

absl::StatusOr<std::vector<bool>> ResolveBlocklist(const Graph& graph, const Blocklist& blocklist) {
  // How many more ranges start than end at each position.
  std::vector<int64_t> opened(graph.nodes().size() + 1);
  for (const auto& [first, last] : blocklist.positions) {
    if (first < 0 || first > last || last >= graph.node_count()) {
      return Invalid("cannot block ops %d to %d: the net has %d ops, numbered from 0", first, last,
                     graph.node_count());
    }
    ++opened[first];
    --opened[last + 1];
  }
  std::vector<bool> blocked;
  int64_t open = 0;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    open += opened[id];
    blocked.push_back(open > 0 || blocklist.op_types.contains(graph.node(id).op));
  }
  return blocked;
}

absl::StatusOr<Placement> PlaceOps(const Graph& graph, const PlacementRules& rules,
                                   Oracle& oracle) {
  const std::vector<int> reads = CountReads(graph);
  Placement placement(graph.nodes().size());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    placement[id].reason = WhyNotOffloadable(graph, id, rules, reads);
    if (!placement[id].reason.empty()) continue;
    KERF_ASSIGN_OR_RETURN(placement[id], AskBackends(graph, id, rules, oracle));
  }
  return placement;
}

}  // namespace kerf
