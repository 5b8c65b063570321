#include "core/onnx/scopes.h"

#include <algorithm>
#include <queue>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/name_pool.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/tensors.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

absl::flat_hash_set<std::string_view> DefinedIn(const onnx::GraphProto& graph) {
  absl::flat_hash_set<std::string_view> names;
  for (const auto& input : graph.input()) names.insert(input.name());
  for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) names.insert(sparse.values().name());
  for (const auto& node : graph.node()) names.insert(node.output().begin(), node.output().end());
  return names;
}

std::vector<std::string> NamesReadBy(const onnx::NodeProto& node) {
  std::vector<std::string> names = CapturedNames(node);
  names.insert(names.begin(), node.input().begin(), node.input().end());
  std::erase(names, "");
  return names;
}

absl::StatusOr<std::vector<int>> RunnableOrder(const onnx::GraphProto& graph) {
  absl::flat_hash_map<std::string_view, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) producers.emplace(name, i);
  }
  std::vector<std::vector<int>> readers(graph.node_size());
  std::vector<int> waits_for(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : NamesReadBy(graph.node(i))) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++waits_for[i];
    }
    if (waits_for[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waits_for[reader] == 0) ready.push(reader);
    }
  }
  if (std::ssize(order) == graph.node_size()) return order;
  const auto stuck = std::ranges::find_if(waits_for, [](int count) { return count > 0; });
  return Invalid("the model has a cycle, on which a %s op depends",
                 Quote(graph.node(stuck - waits_for.begin()).op_type()));
}

void Reserve(const onnx::GraphProto& graph, NamePool& names) {
  for (const std::string_view name : DefinedIn(graph)) names.Reserve(name);
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::GraphProto* subgraph : SubgraphsOf(node)) Reserve(*subgraph, names);
  }
}

class Hoister {
 public:
  explicit Hoister(onnx::GraphProto& top) : top_(top), names_(NamesIn(top)) {}

  using Renames = absl::flat_hash_map<std::string, std::string>;

  void VisitSubgraphs(onnx::GraphProto& graph, const Renames& renames) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (onnx::GraphProto* subgraph : SubgraphsOf(node)) Visit(*subgraph, renames);
    }
  }

 private:
  void Visit(onnx::GraphProto& graph, Renames renames) {
    for (const std::string_view name : DefinedIn(graph)) renames.erase(name);
    const auto hoist = [&](const std::string& name, const onnx::TensorProto* tensor) {
      if (tensor == nullptr || (!DigestMark(*tensor) && !IsExternal(*tensor))) return false;
      (*top_.add_initializer() = *tensor).set_name(renames[name] = names_.Take(name));
      return true;
    };
    Keep(*graph.mutable_initializer(),
         [&](auto& tensor) { return !hoist(tensor.name(), &tensor); });
    Keep(*graph.mutable_node(), [&](auto& node) {
      return !IsConstantOp(node) || !hoist(node.output(0), ConstantValue(node));
    });
    Keep(*graph.mutable_input(), [&](auto& input) { return !renames.contains(input.name()); });
    for (const onnx::ValueInfoProto& output : graph.output()) {
      // A subgraph may not return an outer value as it is.
      const auto renamed = renames.extract(output.name());
      if (!renamed) continue;
      onnx::NodeProto& identity = *graph.add_node();
      identity.set_op_type("Identity");
      identity.add_input(renamed.mapped());
      identity.add_output(output.name());
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (std::string& input : *node.mutable_input()) {
        if (const auto renamed = renames.find(input); renamed != renames.end())
          input = renamed->second;
      }
    }
    VisitSubgraphs(graph, renames);
  }

  template <typename Field, typename Predicate>
  static void Keep(Field& field, Predicate keep) {
    for (auto& item : std::exchange(field, {})) {
      if (keep(item)) field.Add(std::move(item));
    }
  }

  onnx::GraphProto& top_;
  NamePool names_;
};

}  // namespace

std::vector<const onnx::GraphProto*> SubgraphsOf(const onnx::NodeProto& node) {
  std::vector<const onnx::GraphProto*> graphs;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) graphs.push_back(&attribute.g());
    for (const onnx::GraphProto& graph : attribute.graphs()) graphs.push_back(&graph);
  }
  return graphs;
}

std::vector<onnx::GraphProto*> SubgraphsOf(onnx::NodeProto& node) {
  std::vector<onnx::GraphProto*> graphs;
  for (const onnx::GraphProto* graph : SubgraphsOf(std::as_const(node))) {
    graphs.push_back(const_cast<onnx::GraphProto*>(graph));
  }
  return graphs;
}

std::vector<std::string> CapturedNames(const onnx::NodeProto& node) {
  std::vector<std::string> captured;
  absl::flat_hash_set<std::string> seen;
  for (const onnx::GraphProto* graph : SubgraphsOf(node)) {
    const absl::flat_hash_set<std::string_view> local = DefinedIn(*graph);
    const auto use = [&](const std::string& name) {
      if (!local.contains(name) && seen.insert(name).second) captured.push_back(name);
    };
    for (const onnx::NodeProto& inner : graph->node())
      std::ranges::for_each(NamesReadBy(inner), use);
    for (const onnx::ValueInfoProto& output : graph->output()) use(output.name());
  }
  return captured;
}

NamePool NamesIn(const onnx::GraphProto& graph) {
  NamePool names;
  Reserve(graph, names);
  return names;
}

absl::StatusOr<std::vector<int>> SortNodes(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::GraphProto* subgraph : SubgraphsOf(node))
      KERF_RETURN_IF_ERROR(SortNodes(*subgraph).status());
  }
  KERF_ASSIGN_OR_RETURN(std::vector<int> order, RunnableOrder(graph));
  if (std::ranges::is_sorted(order)) return order;
  auto unsorted = std::exchange(*graph.mutable_node(), {});
  for (const int index : order) *graph.add_node() = std::move(unsorted[index]);
  return order;
}

void HoistWeights(onnx::GraphProto& graph) { Hoister(graph).VisitSubgraphs(graph, {}); }

}  // namespace kerf
