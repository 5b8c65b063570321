#include "core/onnx/ops/fusions.h"

#include <algorithm>

#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"
#include "core/passes/lower.h"

namespace kerf::onnx_ops {
namespace {

constexpr std::string_view kKind = "fusion before a quantization";

// Whether it rounds an input to 8 bits or so, as its kernel or as the optimizer will have it.
bool Quantizes(const Graph& graph, const Node& node) {
  constexpr int64_t kInt8Sums = 4;
  if (node.op == "MatMulNBits") return AttrOf<int64_t>(node, "accuracy_level", 0) == kInt8Sums;
  if (IsOneOf(node, {"MatMul"}) && node.inputs.size() == 2 && node.inputs[1] != kNoValue) {
    const NodeId producer = graph.value(node.inputs[1]).producer;
    return producer != kNoNode && graph.node(producer).op == "DequantizeLinear";
  }
  return node.op == "QuantizeLinear" || node.op == "QAttention" ||
         node.op.starts_with("DynamicQuantize");
}

bool IsProduct(const Node& node) {
  return node.op == "MatMulNBits" || IsOneOf(node, {"Conv", "Gemm", "MatMul"});
}

// The first ops of a normalization or an activation that is spelled out, whose input has other
// readers.
bool BeginsFormula(const Node& node) {
  return IsOneOf(node, {"Div", "Erf", "Pow", "ReduceMean", "Sigmoid", "Sub", "Tanh"});
}

// Exporters put casts from float32 to float32 in the middle of one, which ORT drops before it
// fuses.
bool IsPartOfFormula(const Node& node) {
  return BeginsFormula(node) ||
         IsOneOf(node, {"Add", "Cast", "Identity", "Mul", "Reciprocal", "Sqrt"}) ||
         (IsKnownDomain(node.domain) &&
          (node.op.ends_with("Normalization") || node.op.ends_with("Gelu")));
}

bool MayFuse(const Node& producer, const Node& reader, bool is_only_reader) {
  if (!is_only_reader)
    return (IsProduct(producer) || IsPartOfFormula(producer)) && BeginsFormula(reader);
  if (IsProduct(reader)) return IsOneOf(producer, {"Div", "Mul"});
  return (IsProduct(producer) || IsPartOfFormula(producer)) && IsPartOfFormula(reader);
}

}  // namespace

void TieFusionsBeforeQuantization(const Graph& graph, std::vector<Tie>& ties) {
  const std::vector<int> reads = CountReads(graph);
  std::vector<bool> before_quantization(graph.values().size());
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph.node(id);
    const bool leads = std::ranges::any_of(
        node.outputs, [&](ValueId output) { return before_quantization[output]; });
    if (!leads && !Quantizes(graph, node)) continue;
    for (const ValueId input : node.reads()) {
      const Value& value = graph.value(input);
      if (!value.type || value.type->dtype != DType::kFloat32 || value.producer == kNoNode)
        continue;
      before_quantization[input] = true;
      if (MayFuse(graph.node(value.producer), node, reads[input] == 1))
        ties.push_back({value.producer, id, kKind});
    }
  }
}

}  // namespace kerf::onnx_ops
