#include "core/onnx/ops/ties.h"

#include <algorithm>
#include <ranges>

#include "core/ir/rewrite.h"
#include "core/onnx/ops/fusions.h"
#include "core/onnx/ops/placement.h"

namespace kerf::onnx_ops {
namespace {

constexpr std::string_view kFloat16Chain = "float16 chain";
constexpr std::string_view kQuantizedGroup = "quantized group";

using Marks = std::vector<bool>;  // By value.

bool Is(const Graph& graph, ValueId id, DType dtype) {
  return graph.value(id).type && graph.type(id).dtype == dtype;
}

bool IsFloat(const Graph& graph, ValueId id) {
  return Is(graph, id, DType::kFloat32) || Is(graph, id, DType::kFloat16);
}

// The host's own kernels take and give what their types say.
bool IsCustom(const Node& node) { return !IsKnownDomain(node.domain); }

// These two are in com.microsoft too.
bool Quantizes(const Node& node) { return node.op == "QuantizeLinear"; }
bool Dequantizes(const Node& node) { return node.op == "DequantizeLinear"; }

bool ReadsFirst(const Node& node, const Marks& marks) {
  return !node.inputs.empty() && node.inputs[0] != kNoValue && marks[node.inputs[0]];
}

bool ReadsAny(const Node& node, const Marks& marks) {
  return std::ranges::any_of(node.reads(), [&](ValueId id) { return marks[id]; });
}

void TieReaders(const Graph& graph, const Marks& marks, std::string_view kind,
                std::vector<Tie>& ties) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (IsCustom(graph.node(id))) continue;
    for (const ValueId input : graph.node(id).reads()) {
      const NodeId producer = graph.value(input).producer;
      if (marks[input] && producer != kNoNode) ties.push_back({producer, id, kind});
    }
  }
}

bool IsCast(const Node& node) { return IsOneOf(node, {"Cast", "CastLike"}); }

bool OnlyMoves(const Node& node) {
  return IsCast(node) ||
         IsOneOf(node, {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice",
                        "Split", "Squeeze", "Transpose", "Unsqueeze"});
}

// The float16 values that some op computes with, as they are or moved about.
Marks Float16Operands(const Graph& graph) {
  Marks operands(graph.values().size());
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const bool passes_on =
        std::ranges::any_of(node.outputs, [&](ValueId id) { return operands[id]; });
    if (IsCustom(node) || IsOneOf(node, {"Shape", "Size"}) || (OnlyMoves(node) && !passes_on))
      continue;
    for (const ValueId id : node.reads()) operands[id] = Is(graph, id, DType::kFloat16);
  }
  return operands;
}

// Most ops have no float16 kernel. They run in float32, and the casts between them are dropped,
// also a model's own. Which ops those are depends on the release and the CPU, so only what is sure
// to be rounded can cross an edge.
Marks MayBeWide(const Graph& graph) {
  const Marks operands = Float16Operands(graph);
  Marks wide(graph.values().size());
  Marks wide_float16(graph.values().size());
  for (const Node& node : graph.nodes()) {
    if (IsCustom(node)) continue;
    const bool reads_wide = ReadsAny(node, wide_float16);
    const bool narrows = IsCast(node) && !node.inputs.empty() && node.inputs[0] != kNoValue &&
                         !Is(graph, node.inputs[0], DType::kFloat16);
    for (const ValueId id : node.outputs) {
      wide_float16[id] = Is(graph, id, DType::kFloat16) &&
                         (reads_wide || !OnlyMoves(node) || (narrows && operands[id]));
      // A cast that gives a graph's output is not dropped.
      wide[id] = wide_float16[id] || (IsCast(node) && reads_wide && Is(graph, id, DType::kFloat32));
    }
  }
  return wide;
}

// The optimizer drops these, or folds them into the quantization that follows.
bool Vanishes(const Node& node) {
  return IsOneOf(node, {"Cast", "Clip", "Dropout", "Identity", "Relu"});
}

// It moves quantization across these.
bool PassesQuantization(const Node& node) {
  return Vanishes(node) ||
         IsOneOf(node, {"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"});
}

// The floats that follow from a DequantizeLinear, through ops that `passes` allows.
template <typename Passes>
Marks Dequantized(const Graph& graph, const Passes& passes) {
  Marks marks(graph.values().size());
  for (const Node& node : graph.nodes()) {
    if (!Dequantizes(node) && (IsCustom(node) || !passes(node) || !ReadsAny(node, marks))) continue;
    for (const ValueId id : node.outputs) marks[id] = IsFloat(graph, id);
  }
  return marks;
}

// The same, for those that lead to a QuantizeLinear.
template <typename Passes>
Marks ToBeQuantized(const Graph& graph, const Passes& passes) {
  Marks marks(graph.values().size());
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const bool leads = std::ranges::any_of(node.outputs, [&](ValueId id) { return marks[id]; });
    if (!Quantizes(node) && (IsCustom(node) || Dequantizes(node) || !passes(node) || !leads))
      continue;
    for (const ValueId id : node.reads()) {
      const NodeId producer = graph.value(id).producer;
      marks[id] = IsFloat(graph, id) && producer != kNoNode && !IsCustom(graph.node(producer));
    }
  }
  return marks;
}

// Two pairs of a quantize and a dequantize in a row become one, with a new scale.
void MarkDoublePairs(const Graph& graph, Marks& marks) {
  const Marks after_pair = Dequantized(graph, Vanishes);
  const Marks before_pair = ToBeQuantized(graph, Vanishes);
  for (const Node& node : graph.nodes()) {
    if (node.inputs.empty() || node.inputs[0] == kNoValue || node.outputs.empty()) continue;
    if (Quantizes(node) && ReadsFirst(node, after_pair)) marks[node.outputs[0]] = true;
    if (Dequantizes(node) && before_pair[node.outputs[0]]) marks[node.inputs[0]] = true;
  }
}

// Dynamic quantization: the quantize, the integer product, its cast, its scale and its bias are
// fused, and how that rounds decides the next layer's steps.
void MarkDynamicQuantization(const Graph& graph, Marks& marks) {
  // How many more ops of the pattern may follow.
  std::vector<int> to_follow(graph.values().size());
  for (const Node& node : graph.nodes()) {
    int left = 0;
    if (IsOneOf(node, {"Cast", "Mul"})) {
      for (const ValueId id : node.reads()) left = std::max(left, to_follow[id] - 1);
    }
    if (IsOneOf(node, {"DynamicQuantizeLinear"})) left = 2;
    if (IsOneOf(node, {"ConvInteger", "MatMulInteger"})) left = 3;
    for (const ValueId id : node.outputs) {
      to_follow[id] = left;
      if (left > 0) marks[id] = true;
    }
  }
}

Marks InsideQuantizedGroups(const Graph& graph) {
  const auto any_op = [](const Node& /*node*/) { return true; };
  const Marks near_dequantize = Dequantized(graph, PassesQuantization);
  const Marks near_quantize = ToBeQuantized(graph, PassesQuantization);
  const Marks after_dequantize = Dequantized(graph, any_op);
  const Marks before_quantize = ToBeQuantized(graph, any_op);
  Marks marks(graph.values().size());
  for (size_t id = 0; id < marks.size(); ++id)
    marks[id] =
        near_dequantize[id] || near_quantize[id] || (after_dequantize[id] && before_quantize[id]);
  MarkDoublePairs(graph, marks);
  MarkDynamicQuantization(graph, marks);
  return marks;
}

// Kernels are fused, and weights packed, only where the weights are constants.
void TieConstants(const Graph& graph, std::vector<Tie>& ties) {
  const std::vector<bool> on_weights = OpsOnWeightsAlone(graph);
  std::vector<std::string_view> kinds(graph.nodes().size());
  for (const Tie& tie : ties) kinds[tie.producer] = kinds[tie.reader] = tie.kind;
  for (NodeId id = graph.node_count(); id-- > 0;) {
    if (kinds[id].empty()) continue;
    for (const ValueId input : graph.node(id).reads()) {
      const NodeId producer = graph.value(input).producer;
      if (producer == kNoNode || !on_weights[producer] || !graph.node(producer).pinned.empty())
        continue;
      ties.push_back({producer, id, kinds[producer] = kinds[id]});
    }
  }
}

}  // namespace

std::vector<Tie> FindTies(const Graph& graph) {
  std::vector<Tie> ties;
  TieFusionsBeforeQuantization(graph, ties);
  TieReaders(graph, MayBeWide(graph), kFloat16Chain, ties);
  TieReaders(graph, InsideQuantizedGroups(graph), kQuantizedGroup, ties);
  TieConstants(graph, ties);
  return ties;
}

}  // namespace kerf::onnx_ops
