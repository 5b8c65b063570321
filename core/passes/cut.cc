#include "core/passes/cut.h"

#include <algorithm>
#include <map>
#include <queue>

#include "absl/container/flat_hash_map.h"
#include "core/ir/rewrite.h"

namespace kerf {
namespace {

struct Dependencies {
  void Add(NodeId earlier, NodeId later) {
    if (earlier == kNoNode || earlier == later) return;
    followers[earlier].push_back(later);
    ++waits_for[later];
  }

  std::vector<std::vector<NodeId>> followers;
  std::vector<int> waits_for;
};

// Host ops keep their blob names, so those that use a name for different values keep their order.
// So do those that share a value of unknown type, which could be a counter or a queue.
void OrderHostOps(const Graph& graph, const Placement& placement, Dependencies& dependencies) {
  struct Blob {
    int versions = 0;
    NodeId last_user = kNoNode;
  };
  absl::flat_hash_map<std::string_view, Blob> blobs(graph.values().size());
  for (const Value& value : graph.values()) ++blobs[value.name].versions;
  NodeId last_pinned = kNoNode;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (placement[id].backend != kHost) continue;
    const Node& node = graph.node(id);
    if (!node.pinned.empty()) dependencies.Add(std::exchange(last_pinned, id), id);
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        if (value == kNoValue) continue;
        Blob& blob = blobs[graph.value(value).name];
        if (blob.versions == 1 && graph.value(value).type) continue;
        dependencies.Add(std::exchange(blob.last_user, id), id);
      }
    }
  }
}

// All of a group waits for its first op, and that for all that the group needs.
void KeepTogether(const Graph& graph, const Group& group, Dependencies& dependencies) {
  const NodeId first = group.nodes[0];
  for (const NodeId id : group.nodes) {
    dependencies.Add(first, id);
    for (const ValueId input : graph.node(id).reads()) {
      const NodeId producer = graph.value(input).producer;
      if (!std::ranges::binary_search(group.nodes, producer)) dependencies.Add(producer, first);
    }
  }
}

// An op on weights alone is ready at once, and so lands in the first stage. Its result would then
// travel on every run, where the stage of its reader could fold it into a weight.
void MoveWeightOpsToReaders(const Graph& graph, const Dependencies& dependencies,
                            std::vector<Stage>& stages) {
  std::vector<size_t> stage_of(graph.nodes().size());
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const NodeId id : std::exchange(stages[i].nodes, {})) stage_of[id] = i;
  }
  const std::vector<bool> on_weights = OpsOnWeightsAlone(graph);
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const std::vector<NodeId>& readers = dependencies.followers[id];
    const int backend = stages[stage_of[id]].backend;
    if (!on_weights[id] || readers.empty() || backend == kHost) continue;
    const NodeId first =
        std::ranges::min(readers, {}, [&](NodeId reader) { return stage_of[reader]; });
    if (stages[stage_of[first]].backend == backend &&
        graph.node(first).device == graph.node(id).device) {
      stage_of[id] = stage_of[first];
    }
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) stages[stage_of[id]].nodes.push_back(id);
  std::erase_if(stages, [](const Stage& stage) { return stage.nodes.empty(); });
}

}  // namespace

std::vector<Stage> Cut(const Graph& graph, const Placement& placement,
                       std::span<const Group> groups) {
  const size_t count = graph.nodes().size();
  Dependencies dependencies{std::vector<std::vector<NodeId>>(count), std::vector<int>(count)};
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId input : graph.node(id).reads()) {
      dependencies.Add(graph.value(input).producer, id);
    }
  }
  OrderHostOps(graph, placement, dependencies);
  for (const Group& group : groups) {
    if (placement[group.nodes[0]].backend != kHost) KeepTogether(graph, group, dependencies);
  }

  // Ops can share a stage if they have the same backend and, off the host, the same device.
  using Site = std::pair<int, std::string_view>;
  std::map<Site, std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>>> ready;
  const auto make_ready = [&](NodeId id) {
    const int backend = placement[id].backend;
    ready[{backend, backend == kHost ? std::string_view() : graph.node(id).device}].push(id);
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (dependencies.waits_for[id] == 0) make_ready(id);
  }
  // The host goes first whenever it can, which lets the next partition take in the most. Each stage
  // runs until its site has nothing left to do.
  std::vector<Stage> stages;
  while (!ready.empty()) {
    auto next = ready.find({kHost, ""});
    if (next == ready.end()) {
      next = std::ranges::min_element(ready, {}, [](auto& entry) { return entry.second.top(); });
    }
    Stage& stage = stages.emplace_back(next->first.first);
    for (auto& queue = next->second; !queue.empty();) {
      const NodeId id = stage.nodes.emplace_back(queue.top());
      queue.pop();
      for (const NodeId follower : dependencies.followers[id]) {
        if (--dependencies.waits_for[follower] == 0) make_ready(follower);
      }
    }
    ready.erase(next);
  }
  // The host's ops may have an order that comes between those of a group.
  if (!groups.empty() && std::ranges::any_of(dependencies.waits_for, [](int n) { return n > 0; }))
    return Cut(graph, placement);
  MoveWeightOpsToReaders(graph, dependencies, stages);
  return stages;
}

size_t NarrowPrefix(const Graph& graph, std::span<const NodeId> nodes, std::span<const int> reads,
                    int64_t max_tensors) {
  // For each value of the prefix: its reads that are still to come, or -1 if it is from outside.
  absl::flat_hash_map<ValueId, int> pending;
  int64_t tensors = 0;
  for (size_t size = 0; size < nodes.size(); ++size) {
    const Node& node = graph.node(nodes[size]);
    for (const ValueId id : node.reads()) {
      const auto [entry, is_new] = pending.try_emplace(id, -1);
      if (is_new && !graph.value(id).contents) ++tensors;
      if (entry->second == 1) --tensors;
      if (entry->second > 0) --entry->second;
    }
    for (const ValueId id : node.outputs) tensors += (pending[id] = reads[id]) > 0 ? 1 : 0;
    if (tensors > max_tensors) return std::max<size_t>(size, 1);
  }
  return nodes.size();
}

}  // namespace kerf
