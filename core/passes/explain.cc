#include "core/passes/explain.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "base/status.h"
#include "core/ir/dialect.h"
#include "core/passes/cut.h"
#include "core/passes/padding.h"

namespace kerf {
namespace {

constexpr size_t kMostTypesTried = 64;

// A result with no type at all is never made.
int64_t MaxBytes(const Value& value) {
  if (value.type) return value.type->MaxBytes();
  return value.opaque_type.empty() ? 0 : kUnbounded;
}

// Of the results of `nodes`, of which `kept` outlive the run.
absl::int128 PeakOfResults(const Graph& graph, std::span<const NodeId> nodes,
                           std::span<const ValueId> kept) {
  absl::flat_hash_map<ValueId, size_t> last_use;
  for (size_t step = 0; step < nodes.size(); ++step) {
    const Node& node = graph.node(nodes[step]);
    for (const ValueId id : node.reads()) {
      if (const auto result = last_use.find(id); result != last_use.end()) result->second = step;
    }
    for (const ValueId id : node.outputs) last_use[id] = step;
  }
  for (const ValueId id : kept) last_use.erase(id);
  std::vector<absl::int128> freed_after(nodes.size());
  for (const auto& [id, step] : last_use) freed_after[step] += MaxBytes(graph.value(id));

  absl::int128 live = 0;
  absl::int128 peak = 0;
  for (size_t step = 0; step < nodes.size(); ++step) {
    const Node& node = graph.node(nodes[step]);
    for (const ValueId id : node.outputs) live += MaxBytes(graph.value(id));
    peak = std::max(peak, live);
    if (!node.bodies.empty()) return kUnbounded;  // Inference keeps no shapes for their insides.
    live -= freed_after[step];
  }
  return peak;
}

int CountPartitions(const Graph& graph, const Placement& placement) {
  return static_cast<int>(std::ranges::count_if(
      Cut(graph, placement), [](const Stage& stage) { return stage.backend != kHost; }));
}

// Whether the node is likely to be offloaded once the ops that are in `supposed` have shapes.
bool OnlyLacksShapes(const Graph& graph, const Node& node, const Placement& supposed) {
  const bool has_lowering =
      DialectOf(graph).WhyOnHost(graph, node, /*offload_lookups=*/true).empty();
  if (!node.pinned.empty() || !has_lowering) return false;
  bool lacks = false;
  for (const ValueId id : node.reads()) {
    const Value& value = graph.value(id);
    if (value.has_type()) continue;
    if (value.producer == kNoNode || supposed[value.producer].backend == kHost) return false;
    lacks = true;
  }
  return lacks;
}

// A moved op joins the backend that feeds it, if one does.
int BackendFor(const Graph& graph, const Node& node, const Plan& plan, const Placement& supposed) {
  for (const ValueId id : node.reads()) {
    const NodeId producer = graph.value(id).producer;
    if (producer != kNoNode && supposed[producer].backend != kHost)
      return supposed[producer].backend;
  }
  return plan.partitions.empty() ? 0 : plan.partitions[0].backend;
}

std::vector<std::string> FrequentHostTypes(const Graph& graph, const Placement& placement) {
  std::map<std::string, int> counts;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (placement[id].backend == kHost) ++counts[graph.node(id).op];
  }
  const auto keys = std::views::keys(counts);
  std::vector<std::string> types(keys.begin(), keys.end());
  std::ranges::stable_sort(types, std::greater(),
                           [&](const std::string& type) { return counts[type]; });
  types.resize(std::min(types.size(), kMostTypesTried));
  return types;
}

}  // namespace

std::optional<int64_t> PeakActivationBytes(const Graph& graph, const Partition& partition) {
  absl::int128 peak = PeakOfResults(graph, partition.nodes, partition.lowered.outputs);
  for (const ValueId id : partition.lowered.inputs) peak += MaxBytes(graph.value(id));
  if (peak >= kUnbounded) return std::nullopt;
  return static_cast<int64_t>(peak);
}

absl::Status CheckPaddable(const Graph& graph, const Partition& partition,
                           std::span<const int> reads) {
  for (const NodeId id : partition.nodes) {
    const std::vector<ValueId> results = ReadElsewhere(graph, {&id, 1}, reads);
    if (results.empty()) continue;
    const Node& node = graph.node(id);
    KERF_RETURN_IF_ERROR(Within(Describe(node), CheckPaddable(graph, node, results)));
  }
  return absl::OkStatus();
}

std::vector<Opportunity> FindOpportunities(const Graph& graph, const Plan& plan,
                                           const std::vector<bool>& blocked) {
  const int now = CountPartitions(graph, plan.placement);
  std::vector<Opportunity> found;
  for (const std::string& type : FrequentHostTypes(graph, plan.placement)) {
    Opportunity& opportunity = found.emplace_back(type);
    Placement supposed(graph.nodes().size());
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      supposed[id].backend = plan.placement[id].backend;
      if (supposed[id].backend != kHost) continue;
      if (node.op != type && (blocked[id] || !OnlyLacksShapes(graph, node, supposed))) continue;
      supposed[id].backend = BackendFor(graph, node, plan, supposed);
      ++opportunity.ops_gained;
    }
    opportunity.partitions_saved = std::max(0, now - CountPartitions(graph, supposed));
  }
  std::ranges::stable_sort(found, std::greater(), [](const Opportunity& opportunity) {
    return std::pair(opportunity.partitions_saved, opportunity.ops_gained);
  });
  return found;
}

}  // namespace kerf
