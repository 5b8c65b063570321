#include "core/passes/group.h"

#include <ranges>

namespace kerf {
namespace {

using Adjacency = std::vector<std::vector<NodeId>>;

// In the order in which a depth-first search is done with them.
std::vector<NodeId> PostOrder(const Adjacency& edges) {
  std::vector<NodeId> order;
  std::vector<bool> seen(edges.size());
  std::vector<std::pair<NodeId, size_t>> path;
  for (NodeId root = 0; root < std::ssize(edges); ++root) {
    if (seen[root]) continue;
    seen[root] = true;
    for (path.emplace_back(root, 0); !path.empty();) {
      auto& [id, visited] = path.back();
      if (visited == edges[id].size()) {
        order.push_back(id);
        path.pop_back();
      } else if (const NodeId next = edges[id][visited++]; !seen[next]) {
        seen[next] = true;
        path.emplace_back(next, 0);
      }
    }
  }
  return order;
}

// By node: one node of its strongly connected component. Kosaraju's algorithm.
std::vector<NodeId> Components(const Adjacency& forward, const Adjacency& backward) {
  std::vector<NodeId> roots(forward.size(), kNoNode);
  const std::vector<NodeId> order = PostOrder(forward);
  for (const NodeId root : std::views::reverse(order)) {
    for (std::vector<NodeId> open = {root}; !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      if (roots[id] != kNoNode) continue;
      roots[id] = root;
      open.insert(open.end(), backward[id].begin(), backward[id].end());
    }
  }
  return roots;
}

}  // namespace

// With each tie as an edge against the flow of data, the groups are the graph's cycles.
std::vector<Group> MakeGroups(const Graph& graph, std::span<const Tie> ties) {
  if (ties.empty()) return {};
  Adjacency forward(graph.nodes().size());
  Adjacency backward(graph.nodes().size());
  const auto connect = [&](NodeId from, NodeId to) {
    forward[from].push_back(to);
    backward[to].push_back(from);
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId input : graph.node(id).reads()) {
      if (const NodeId producer = graph.value(input).producer; producer != kNoNode)
        connect(producer, id);
    }
  }
  for (const Tie& tie : ties) connect(tie.reader, tie.producer);

  const std::vector<NodeId> roots = Components(forward, backward);
  std::vector<Group> groups(graph.nodes().size());
  for (NodeId id = 0; id < graph.node_count(); ++id) groups[roots[id]].nodes.push_back(id);
  for (const Tie& tie : ties) groups[roots[tie.reader]].kind = tie.kind;
  std::erase_if(groups, [](const Group& group) { return group.nodes.size() < 2; });
  return groups;
}

}  // namespace kerf
