#include "core/caffe2/empty_reshapes.h"

#include <algorithm>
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

// The symbols at whose 0 some Reshape's result is not what its type says.
std::set<std::string> SuspectSymbols(const Graph& graph) {
  std::set<std::string> suspects;
  for (const Node& node : graph.nodes()) {
    if (!IsTypedReshape(graph, node)) continue;
    SymbolBounds symbols;
    for (const Dim& dim : graph.type(node.inputs[0]).dims) dim.AddSymbolsTo(symbols);
    for (const auto& [symbol, bound] : symbols) {
      try {
        if (IsEmpty(AtZero(graph.type(node.inputs[0]).dims, symbol)) &&
            AtZero(ReshapeOfEmpty(Op(graph, node)), symbol) !=
                AtZero(graph.type(node.outputs[0]).dims, symbol))
          suspects.insert(symbol);
      } catch (const caffe2_ops::OpError&) {
        break;  // Its result's type is from a hint.
      }
    }
  }
  return suspects;
}

// The shapes that Caffe2 gives when one symbol is 0.
class EmptyRun {
 public:
  EmptyRun(const Graph& graph, std::string symbol)
      : graph_(graph), actual_(graph), symbol_(std::move(symbol)), differs_(graph.values().size()) {
    for (ValueId id = 0; id < std::ssize(differs_); ++id) {
      if (graph.value(id).type) Set(id, AtZero(ResultOf(graph, id), symbol_));
    }
  }

  // False if Caffe2 would fail, so that no answer is wrong.
  bool Complete() {
    try {
      for (const Node& node : graph_.nodes()) Infer(node);
      return true;
    } catch (const caffe2_ops::OpError&) {
      return false;
    }
  }

  bool differs(ValueId id) const { return differs_[id]; }
  const Shape& dims(ValueId id) const { return actual_.type(id).dims; }
  Shape expected(ValueId id) const { return AtZero(graph_.type(id).dims, symbol_); }

 private:
  void Set(ValueId id, Result result) {
    actual_.value(id).type = std::move(result.type);
    actual_.value(id).elements = std::move(result.elements);
  }

  void Infer(const Node& node) {
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
    const Op op(actual_, node);
    Results results;
    if (IsTypedReshape(graph_, node) && IsEmpty(op.dims(0))) {
      results = {TensorType{op.dtype(0), ReshapeOfEmpty(op)},
                 {graph_.type(node.outputs[1]), op.dims(0)}};
    } else if (def != nullptr &&
               std::ranges::any_of(node.reads(), [this](ValueId id) { return differs(id); }) &&
               std::ranges::all_of(node.inputs,
                                   [this](ValueId id) { return graph_.value(id).has_type(); })) {
      results = caffe2_ops::Infer(*def, op);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = node.outputs[i];
      if (!graph_.value(id).type) continue;
      Result result = AtZero(std::move(results[i]), symbol_);
      differs_[id] =
          result.type != actual_.value(id).type || result.elements != actual_.value(id).elements;
      Set(id, std::move(result));
    }
  }

  const Graph& graph_;
  Graph actual_;
  std::string symbol_;
  std::vector<bool> differs_;
};

// A 0 keeps a size of a tensor that has elements, and is 0 for one that has none.
std::optional<std::vector<int64_t>> ArgumentFor(const Graph& graph, ValueId id,
                                                const EmptyRun& run) {
  const Shape& dims = graph.type(id).dims;
  if (!IsEmpty(run.expected(id)) || run.dims(id).size() != dims.size()) return std::nullopt;
  std::vector<int64_t> argument;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Dim& size = run.dims(id)[axis];
    if (!size.is_constant() || (size != 0 && size != dims[axis])) return std::nullopt;
    argument.push_back(size.bound());
  }
  return argument;
}

}  // namespace

Collapses FindCollapses(const Graph& graph) {
  Collapses collapses;
  for (const std::string& symbol : SuspectSymbols(graph)) {
    EmptyRun run(graph, symbol);
    if (!run.Complete()) continue;
    for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
      if (!run.differs(id)) continue;
      const auto argument = ArgumentFor(graph, id, run);
      auto& known = collapses.try_emplace(id, argument).first->second;
      if (known != argument) known.reset();
    }
  }
  return collapses;
}

}  // namespace kerf::caffe2
