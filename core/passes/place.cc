#include "core/passes/place.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/dialect.h"
#include "core/passes/lower.h"
#include "core/passes/padding.h"

namespace kerf {
namespace {

// Empty if nothing but a backend's refusal can keep the op on the host.
std::string WhyNotOffloadable(const Graph& graph, NodeId id, const PlacementRules& rules,
                              std::span<const int> reads) {
  const Node& node = graph.node(id);
  if (rules.blocked[id]) return "it is on the blocklist";
  if (!node.pinned.empty()) return node.pinned;
  if (!rules.gaps.of_node[id].empty()) return rules.gaps.of_node[id];
  if (std::string why = DialectOf(graph).WhyOnHost(graph, node, rules.offload_lookups);
      !why.empty())
    return why;
  for (const ValueId output : node.outputs) {
    const Value& value = graph.value(output);
    if (reads[output] > 0 && !value.has_type())
      return Quote(value.name) + " is read but holds no tensor";
  }
  const auto typed = [&](ValueId value) { return graph.value(value).has_type(); };
  return std::ranges::any_of(node.outputs, typed) ? "" : "it has no results";
}

absl::Status CheckTraits(const Graph& graph, const Node& node, std::span<const ValueId> results,
                         const BackendTraits& traits) {
  if (!DialectOf(graph).LowersTo(traits.format)) {
    return Unsupported("it takes only Caffe2's ops");
  }
  if (!traits.op_types.empty() && !traits.op_types.contains(node.op)) {
    return Unsupported("it does not take this op type");
  }
  for (const std::span<const ValueId> values : {std::span<const ValueId>(node.inputs), results}) {
    for (const ValueId id : values) {
      if (traits.dtypes.empty() || id == kNoValue) continue;
      const Value& value = graph.value(id);
      if (value.type && traits.dtypes.contains(value.type->dtype)) continue;
      return Unsupported("it does not take %s",
                         value.type ? Info(value.type->dtype).name : value.opaque_type);
    }
  }
  if (!traits.fixed_shapes) return absl::OkStatus();
  const absl::Status paddable = CheckPaddable(graph, node, results);
  return paddable.ok() ? paddable : Unsupported("it has fixed shapes, and %s", paddable.message());
}

absl::Status TryBackend(const Graph& graph, NodeId id, std::span<const int> reads, int backend,
                        const PlacementRules& rules, const Oracle& oracle) {
  const Node& node = graph.node(id);
  std::vector<ValueId> results = node.outputs;
  std::erase_if(results, [&](ValueId value) { return reads[value] == 0; });
  if (results.empty()) {
    results = {*std::ranges::find_if(node.outputs,
                                     [&](ValueId value) { return graph.value(value).has_type(); })};
  }
  const BackendTraits& traits = oracle.traits(backend);
  KERF_RETURN_IF_ERROR(oracle.Attribute(backend, CheckTraits(graph, node, results, traits)));
  if (!rules.offload_lookups && !traits.fuses_lookups &&
      DialectOf(graph).OffloadOf(node) == Offload::kWithKernel) {
    return oracle.Attribute(backend,
                            Unsupported("it has no kernel for lookups, so Caffe2's is "
                                        "faster; --offload-lookups moves them all the same"));
  }
  return oracle.AskOp(backend, graph, id, results);
}

absl::StatusOr<Place> AskBackends(const Graph& graph, NodeId id, std::span<const int> reads,
                                  const PlacementRules& rules, const Oracle& oracle) {
  Place place;
  for (const int backend : rules.backends) {
    absl::Status answer = TryBackend(graph, id, reads, backend, rules, oracle);
    if (answer.ok()) return Place{.backend = backend};
    if (!absl::IsUnimplemented(answer)) return answer;
    if (place.reason == answer.message()) continue;
    absl::StrAppend(&place.reason, place.reason.empty() ? "" : "; ", answer.message());
  }
  return place;
}

absl::Status Unite(const Graph& graph, const Group& group, std::span<const int> reads,
                   const PlacementRules& rules, const Oracle& oracle, Placement& placement) {
  std::set<int> places;
  for (const NodeId id : group.nodes) places.insert(placement[id].backend);
  if (places.size() == 1 || places.contains(kHost)) return absl::OkStatus();
  Place place{.reason = absl::StrCat("no one backend takes all of its ", group.kind)};
  for (const int backend : rules.backends) {
    absl::Status answer;
    for (size_t i = 0; answer.ok() && i < group.nodes.size(); ++i)
      answer = TryBackend(graph, group.nodes[i], reads, backend, rules, oracle);
    if (absl::IsUnimplemented(answer)) continue;
    KERF_RETURN_IF_ERROR(answer);
    place = {.backend = backend};
    break;
  }
  for (const NodeId id : group.nodes) placement[id] = place;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<bool>> ResolveBlocklist(const Graph& graph,
                                                   std::span<const std::string> source_ops,
                                                   const Blocklist& blocklist) {
  // How many more ranges start than end at each position.
  std::vector<int64_t> opened(source_ops.size() + 1);
  for (const auto& [first, last] : blocklist.positions) {
    if (first < 0 || first > last || last >= std::ssize(source_ops)) {
      return Invalid("cannot block ops %d to %d: the net has %d ops, numbered from 0", first, last,
                     source_ops.size());
    }
    ++opened[first];
    --opened[last + 1];
  }
  std::partial_sum(opened.begin(), opened.end(), opened.begin());
  std::vector<bool> blocked;
  for (const Node& node : graph.nodes()) {
    blocked.push_back(opened[node.position] > 0 || blocklist.op_types.contains(node.op) ||
                      blocklist.op_types.contains(source_ops[node.position]));
  }
  return blocked;
}

absl::StatusOr<Placement> PlaceOps(const Graph& graph, const PlacementRules& rules,
                                   const Oracle& oracle) {
  const std::vector<int> reads = CountReads(graph);
  Placement placement(graph.nodes().size());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    placement[id].reason = WhyNotOffloadable(graph, id, rules, reads);
    if (!placement[id].reason.empty()) continue;
    KERF_ASSIGN_OR_RETURN(placement[id], AskBackends(graph, id, reads, rules, oracle));
  }
  for (const Group& group : rules.groups)
    KERF_RETURN_IF_ERROR(Unite(graph, group, reads, rules, oracle, placement));
  return placement;
}

}  // namespace kerf
