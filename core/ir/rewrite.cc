#include "core/ir/rewrite.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"

namespace kerf {
namespace {

// Copies the values that `keep` marks and the nodes that make them. The copy's values are numbered
// inputs first, then weights, then results.
Graph CopyOf(const Graph& graph, const std::vector<bool>& keep) {
  Graph copy;
  for (const auto& [domain, version] : graph.opsets()) copy.SetOpset(domain, version);
  std::vector<ValueId> copied(graph.values().size(), kNoValue);
  const auto link = [&](ValueId from, ValueId to) {
    copied[from] = to;
    const NodeId producer = copy.value(to).producer;
    copy.value(to) = graph.value(from);
    copy.value(to).producer = producer;
  };
  for (const ValueId id : graph.inputs()) {
    if (keep[id]) link(id, copy.AddInput(graph.value(id).name));
  }
  for (const ValueId id : graph.weights()) {
    if (keep[id]) link(id, copy.AddWeight(graph.value(id).name, std::nullopt));
  }
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return keep[id]; })) continue;
    Node twin = node;
    for (ValueId& input : twin.inputs) input = input == kNoValue ? kNoValue : copied[input];
    std::vector<std::string> names;
    names.reserve(node.outputs.size());
    for (const ValueId id : node.outputs) names.push_back(graph.value(id).name);
    const Node& added = copy.AddNode(std::move(twin), std::move(names));
    for (size_t i = 0; i < node.outputs.size(); ++i) link(node.outputs[i], added.outputs[i]);
  }
  for (const ValueId id : graph.outputs()) copy.AddOutput(copied[id]);
  return copy;
}

Graph Substituted(const Graph& graph, const std::function<Dim(const Symbol&)>& replacement) {
  Graph copy = CopyOf(graph, std::vector<bool>(graph.values().size(), true));
  const auto substitute = [&](Shape& dims) {
    for (Dim& dim : dims) dim = dim.Substitute(replacement);
  };
  for (ValueId id = 0; id < std::ssize(copy.values()); ++id) {
    Value& value = copy.value(id);
    if (value.type) substitute(value.type->dims);
    if (value.elements) substitute(*value.elements);
  }
  return copy;
}

}  // namespace

Graph Pruned(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  for (const ValueId id : graph.outputs()) needed[id] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; })) continue;
    for (const ValueId id : node.reads()) needed[id] = true;
  }
  return CopyOf(graph, needed);
}

Graph Anonymized(const Graph& graph) {
  std::map<std::string, Dim> numbered;
  Graph copy = Substituted(graph, [&](const Symbol& symbol) {
    if (Dim(symbol).is_unknown()) return Dim(symbol);
    const Symbol next{absl::StrCat("d", numbered.size()), symbol.bound};
    return numbered.try_emplace(symbol.name, next).first->second;
  });
  for (ValueId id = 0; id < std::ssize(copy.values()); ++id) {
    copy.value(id).name = absl::StrCat("v", id);
  }
  for (NodeId id = 0; id < copy.node_count(); ++id) {
    Node& node = copy.node(id);
    node.position = -1;
    for (auto& [name, body] : node.bodies) body = std::make_shared<Graph>(Anonymized(*body));
  }
  return copy;
}

Graph AtBounds(const Graph& graph) {
  return Substituted(graph, [](const Symbol& symbol) { return Dim(symbol.bound); });
}

}  // namespace kerf
