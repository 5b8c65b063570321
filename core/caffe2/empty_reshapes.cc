#include "core/caffe2/empty_reshapes.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/caffe2/ops/op_def.h"

namespace kerf::caffe2 {
namespace {

using caffe2_ops::Op;
using caffe2_ops::Result;
using caffe2_ops::Results;

Shape AtZero(Shape dims, const std::string& empty) {
  for (Dim& dim : dims)
    dim = dim.Substitute(
        [&](const Symbol& symbol) { return symbol.name == empty ? 0 : Dim(symbol); });
  return dims;
}

Result AtZero(Result result, const std::string& empty) {
  result.type.dims = AtZero(std::move(result.type.dims), empty);
  if (result.elements) result.elements = AtZero(*std::move(result.elements), empty);
  return result;
}

Result ResultOf(const Graph& graph, ValueId id) {
  return {graph.type(id), graph.value(id).elements};
}

bool IsEmpty(const Shape& dims) { return std::ranges::count(dims, Dim(0)) > 0; }

bool IsTypedReshape(const Graph& graph, const Node& node) {
  const auto typed = [&](ValueId id) { return graph.value(id).type.has_value(); };
  return node.op == "Reshape" && caffe2_ops::FindOp(node) != nullptr && !node.inputs.empty() &&
         node.outputs.size() == 2 && std::ranges::all_of(node.inputs, typed) &&
         std::ranges::all_of(node.outputs, typed);
}

Shape ReshapeOfEmpty(const Op& op) {
  Shape dims = op.num_inputs() == 2 ? op.Elements(1) : caffe2_ops::ToShape(op.IntList("shape"));
  std::ranges::replace(dims, Dim(-1), Dim(0));
  return dims;
}

// By symbol: the Reshapes whose results are not what their types say when it is 0.
std::map<std::string, std::set<NodeId>> Suspects(const Graph& graph) {
  std::map<std::string, std::set<NodeId>> suspects;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (!IsTypedReshape(graph, node)) continue;
    SymbolBounds symbols;
    for (const Dim& dim : graph.type(node.inputs[0]).dims) dim.AddSymbolsTo(symbols);
    for (const auto& [symbol, bound] : symbols) {
      try {
        if (IsEmpty(AtZero(graph.type(node.inputs[0]).dims, symbol)) &&
            AtZero(ReshapeOfEmpty(Op(graph, node)), symbol) !=
                AtZero(graph.type(node.outputs[0]).dims, symbol))
          suspects[symbol].insert(id);
      } catch (const caffe2_ops::OpError&) {
        break;  // Its result's type is from a hint.
      }
    }
  }
  return suspects;
}

// Works out the shapes that Caffe2 gives when one symbol is 0, visiting only the ops that it
// affects.
class EmptyRuns {
 public:
  using Differences = std::map<ValueId, Result>;

  explicit EmptyRuns(const Graph& graph)
      : graph_(graph), scratch_(graph), readers_(graph.values().size()) {
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      for (const ValueId input : graph.node(id).reads()) readers_[input].push_back(id);
    }
  }

  // None if Caffe2 would fail, since no answer is wrong then.
  Differences From(std::set<NodeId> pending, const std::string& symbol) {
    Differences differences;
    try {
      while (!pending.empty()) {
        const Node& node = graph_.node(pending.extract(pending.begin()).value());
        const Results results = Infer(node, differences, symbol);
        for (size_t i = 0; i < results.size(); ++i) {
          const ValueId id = node.outputs[i];
          if (!graph_.value(id).type) continue;
          const Result actual = AtZero(results[i], symbol);
          const Result expected = AtZero(ResultOf(graph_, id), symbol);
          if (actual.type == expected.type && actual.elements == expected.elements) continue;
          differences.emplace(id, actual);
          pending.insert(readers_[id].begin(), readers_[id].end());
        }
      }
    } catch (const caffe2_ops::OpError&) {
      return {};
    }
    return differences;
  }

 private:
  Results Infer(const Node& node, const Differences& differences, const std::string& symbol) {
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
    const auto typed = [this](ValueId id) { return graph_.value(id).type.has_value(); };
    if (def == nullptr || !std::ranges::all_of(node.inputs, typed)) return {};
    for (const ValueId id : node.inputs) {
      const auto known = differences.find(id);
      Result input =
          known != differences.end() ? known->second : AtZero(ResultOf(graph_, id), symbol);
      scratch_.value(id).type = std::move(input.type);
      scratch_.value(id).elements = std::move(input.elements);
    }
    const Op op(scratch_, node);
    if (!IsTypedReshape(graph_, node) || !IsEmpty(op.dims(0))) return caffe2_ops::Infer(*def, op);
    return {TensorType{op.dtype(0), ReshapeOfEmpty(op)},
            {graph_.type(node.outputs[1]), op.dims(0)}};
  }

  const Graph& graph_;
  Graph scratch_;  // Has the types of the inputs of the op in hand.
  std::vector<std::vector<NodeId>> readers_;
};

// A 0 keeps a size of a tensor that has elements, and is 0 for one that has none.
std::optional<std::vector<int64_t>> ArgumentFor(const Shape& typed, const Shape& actual,
                                                const std::string& symbol) {
  if (!IsEmpty(AtZero(typed, symbol)) || actual.size() != typed.size()) return std::nullopt;
  std::vector<int64_t> argument;
  for (size_t axis = 0; axis < typed.size(); ++axis) {
    const Dim& size = actual[axis];
    if (!size.is_constant() || (size != 0 && size != typed[axis])) return std::nullopt;
    argument.push_back(size.bound());
  }
  return argument;
}

}  // namespace

Collapses FindCollapses(const Graph& graph) {
  Collapses collapses;
  const auto suspects = Suspects(graph);
  if (suspects.empty()) return collapses;
  EmptyRuns runs(graph);
  for (const auto& [symbol, reshapes] : suspects) {
    for (const auto& [id, actual] : runs.From(reshapes, symbol)) {
      const auto argument = ArgumentFor(graph.type(id).dims, actual.type.dims, symbol);
      auto& known = collapses.try_emplace(id, argument).first->second;
      if (known != argument) known.reset();
    }
  }
  return collapses;
}

}  // namespace kerf::caffe2
