#include "core/passes/edges.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "core/ir/rewrite.h"

namespace kerf {

Edges::Edges(const Graph& graph, EdgeRule rule, std::span<const Group> groups)
    : graph_(graph), rule_(std::move(rule)), readers_(graph.values().size()) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId input : graph.node(id).reads()) readers_[input].push_back(id);
  }
  if (!groups.empty()) group_of_.resize(graph.nodes().size());
  for (const Group& group : groups) {
    for (const NodeId id : group.nodes) group_of_[id] = &group;
  }
}

size_t Edges::WholeGroupsPrefix(std::span<const NodeId> nodes) const {
  if (group_of_.empty()) return nodes.size();
  absl::flat_hash_set<const Group*> begun;
  size_t missing = 0;
  size_t longest = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (const Group* group = GroupOf(nodes[i])) {
      if (begun.insert(group).second) missing += group->nodes.size();
      --missing;
    }
    if (missing == 0) longest = i + 1;
  }
  return longest;
}

std::string Edges::WhyNot(ValueId id, Direction direction) const {
  const Value& value = graph_.value(id);
  const absl::Status verdict = value.has_type() ? rule_(value, direction) : absl::OkStatus();
  if (verdict.ok()) return "";
  return absl::StrCat(Quote(value.name), " cannot cross a partition's edge: ", verdict.message());
}

// The host fills in fixed elements itself, so those never cross.
std::string Edges::WhyNotOut(ValueId id) const {
  return HasFixedElements(graph_.value(id)) ? "" : WhyNot(id, Direction::kOut);
}

void Edges::KeepConstantsWithReaders(Placement& placement) const {
  const std::vector<bool> on_weights = OpsOnWeightsAlone(graph_);
  const absl::flat_hash_set<ValueId> returned(graph_.outputs().begin(), graph_.outputs().end());
  for (NodeId id = graph_.node_count(); id-- > 0;) {
    if (!on_weights[id] || placement[id].backend == kHost) continue;
    bool read_by_host = false;
    bool read_elsewhere = false;
    for (const ValueId output : graph_.node(id).outputs) {
      read_elsewhere |= returned.contains(output);
      for (const NodeId reader : readers_[output])
        (placement[reader].backend == kHost ? read_by_host : read_elsewhere) = true;
    }
    if (read_by_host && !read_elsewhere)
      placement[id] = {.reason = "it reads only weights, and only the host reads it"};
  }
}

void Edges::Enforce(Placement& placement) const {
  std::vector<NodeId> unchecked;
  const auto send_to_host = [&](NodeId id, const std::string& reason) {
    if (reason.empty() || id == kNoNode || placement[id].backend == kHost) return;
    placement[id] = {.reason = reason};
    unchecked.push_back(id);
  };
  const auto host_has = [&](ValueId id) {
    const std::string reason = WhyNot(id, Direction::kIn);
    for (const NodeId reader : readers_[id]) send_to_host(reader, reason);
  };
  const auto host_needs = [&](ValueId id) {
    send_to_host(graph_.value(id).producer, WhyNotOut(id));
  };

  for (NodeId id = 0; id < graph_.node_count(); ++id) {
    if (placement[id].backend == kHost) unchecked.push_back(id);
  }
  for (const ValueId id : graph_.inputs()) host_has(id);
  for (const ValueId id : graph_.weights()) host_has(id);
  for (const ValueId id : graph_.outputs()) host_needs(id);
  absl::flat_hash_set<const Group*> groups_on_host;
  while (!unchecked.empty()) {
    const Node& node = graph_.node(unchecked.back());
    const Group* group = GroupOf(unchecked.back());
    unchecked.pop_back();
    if (group != nullptr && groups_on_host.insert(group).second) {
      const std::string reason =
          absl::StrCat("it is in one ", group->kind, " with ", Describe(node),
                       ", and an edge would change the arithmetic");
      for (const NodeId id : group->nodes) send_to_host(id, reason);
    }
    for (const ValueId id : node.reads()) host_needs(id);
    for (const ValueId id : node.outputs) host_has(id);
  }
}

}  // namespace kerf
