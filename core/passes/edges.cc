#include "core/passes/edges.h"

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace kerf {

Edges::Edges(const Graph& graph, EdgeRule rule)
    : graph_(graph), rule_(std::move(rule)), readers_(graph.values().size()) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId input : graph.node(id).reads()) readers_[input].push_back(id);
  }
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
  while (!unchecked.empty()) {
    const Node& node = graph_.node(unchecked.back());
    unchecked.pop_back();
    for (const ValueId id : node.reads()) host_needs(id);
    for (const ValueId id : node.outputs) host_has(id);
  }
}

}  // namespace kerf
