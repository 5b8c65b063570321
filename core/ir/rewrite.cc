#include "core/ir/rewrite.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"

namespace kerf {
namespace {

bool MakesAny(const Node& node, const std::vector<bool>& values) {
  return std::ranges::any_of(node.outputs, [&](ValueId id) { return values[id]; });
}

// Takes from `graph` the values that `keep` marks and the nodes that make them, or with null all.
// They are numbered inputs first, then weights, then results.
Graph Rebuilt(Graph graph, const std::vector<bool>* keep) {
  Graph built;
  built.Reserve(graph.nodes().size(), graph.values().size());
  for (const auto& [domain, version] : graph.opsets()) built.SetOpset(domain, version);
  std::vector<ValueId> moved(graph.values().size(), kNoValue);
  const auto link = [&](ValueId from, ValueId to) {
    moved[from] = to;
    graph.value(from).producer = built.value(to).producer;
    built.value(to) = std::move(graph.value(from));
  };
  for (const ValueId id : graph.inputs()) {
    if (keep == nullptr || (*keep)[id]) link(id, built.AddInput(""));
  }
  for (const ValueId id : graph.weights()) {
    if (keep == nullptr || (*keep)[id]) link(id, built.AddWeight("", std::nullopt));
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    if (keep != nullptr && !MakesAny(node, *keep)) continue;
    for (ValueId& input : node.inputs) input = input == kNoValue ? kNoValue : moved[input];
    const std::vector<ValueId> outputs = node.outputs;
    const Node& added = built.AddNode(std::move(node), outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) link(outputs[i], added.outputs[i]);
  }
  for (const ValueId id : graph.outputs()) built.AddOutput(moved[id]);
  return built;
}

template <typename Rewrite>
void RewriteVaryingDims(Value& value, const Rewrite& rewrite) {
  const auto apply = [&](Shape& dims) {
    for (Dim& dim : dims) {
      if (!dim.is_constant()) dim = rewrite(dim);
    }
  };
  if (value.type) apply(value.type->dims);
  if (value.elements) apply(*value.elements);
}

}  // namespace

std::vector<bool> NeededValues(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  for (const ValueId id : graph.outputs()) needed[id] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!MakesAny(node, needed)) continue;
    for (const ValueId id : node.reads()) needed[id] = true;
  }
  return needed;
}

std::vector<bool> OpsOnWeightsAlone(const Graph& graph) {
  std::vector<bool> on_weights;
  for (const Node& node : graph.nodes()) {
    on_weights.push_back(std::ranges::all_of(node.reads(), [&](ValueId id) {
      const Value& value = graph.value(id);
      return value.producer == kNoNode ? value.role == Value::Role::kWeight
                                       : on_weights[value.producer];
    }));
  }
  return on_weights;
}

Graph Pruned(Graph graph, const std::vector<bool>& needed) {
  const bool whole =
      std::ranges::count(needed, false) == 0 &&
      std::ranges::none_of(graph.nodes(), [](const Node& node) { return node.outputs.empty(); });
  if (whole) return graph;
  return Rebuilt(std::move(graph), &needed);
}

Dim SymbolNumbering::Rename(const Dim& dim) {
  return dim.Substitute([this](const Symbol& symbol) {
    const auto [entry, is_new] = numbered_.try_emplace(symbol.name);
    if (is_new) {
      const Dim own(symbol);
      entry->second = own.is_unknown()
                          ? own
                          : Dim(Symbol{absl::StrCat("d", numbered_.size() - 1), symbol.bound});
    }
    return entry->second;
  });
}

Graph Anonymized(Graph graph) {
  graph = Rebuilt(std::move(graph), nullptr);
  SymbolNumbering numbering;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    graph.value(id).name = absl::StrCat("v", id);
    RewriteVaryingDims(graph.value(id), [&](const Dim& dim) { return numbering.Rename(dim); });
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    node.position = -1;
    node.name.clear();
    for (auto& [name, body] : node.bodies) body = std::make_shared<Graph>(Anonymized(*body));
  }
  return graph;
}

Graph AtBounds(Graph graph) {
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id)
    RewriteVaryingDims(graph.value(id), [](const Dim& dim) { return dim.bound(); });
  return graph;
}

}  // namespace kerf
