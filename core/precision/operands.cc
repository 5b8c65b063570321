#include "core/precision/operands.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/onnx/fuse/facts.h"
#include "core/onnx/fuse/lookups.h"
#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf {
namespace {

using onnx_ops::AttrOf;
using onnx_ops::Ints;
using onnx_ops::IsOneOf;

constexpr int64_t kLeastBytes = 4096;

bool IsFloat32Weight(const Value& value) {
  return value.role == Value::Role::kWeight && value.type && value.type->dtype == DType::kFloat32 &&
         value.type->MaxBytes() >= kLeastBytes;
}

void AddTables(const Graph& graph, std::vector<Operand>& operands) {
  absl::flat_hash_set<std::string> tables;
  for (const FusedLookup& lookup : LookupsIn(graph)) {
    if (lookup.form.storage == lookup_op::Storage::kPlain) tables.insert(lookup.table);
  }
  for (NodeId id = 0; id < graph.node_count() && !tables.empty(); ++id) {
    for (const ValueId input : graph.node(id).reads()) {
      if (tables.erase(graph.value(input).name) > 0)
        operands.push_back({input, WeightUse::kLookup, id});
    }
  }
}

}  // namespace

std::optional<WeightProduct> WeightProduct::Of(const Graph& graph, const Node& node) {
  if (!IsOneOf(node, {"Gemm", "MatMul"}) || node.inputs.size() < 2 || node.outputs.size() != 1 ||
      node.inputs[0] == kNoValue || node.inputs[1] == kNoValue)
    return std::nullopt;
  WeightProduct product{.activations = node.inputs[0],
                        .matrix = node.inputs[1],
                        .bias = node.inputs.size() > 2 ? node.inputs[2] : kNoValue,
                        .transposed = AttrOf<int64_t>(node, "transB", 0) != 0,
                        .alpha = AttrOf<float>(node, "alpha", 1)};
  if (AttrOf<int64_t>(node, "transA", 0) != 0 ||
      (product.bias != kNoValue && AttrOf<float>(node, "beta", 1) != 1))
    return std::nullopt;
  while (const Node* step = fuse::ProducerOf(graph, product.matrix, {"Identity", "Transpose"})) {
    if (step->op == "Transpose" && AttrOf(*step, "perm", Ints()) != Ints{0, 1})
      product.transposed = !product.transposed;
    product.matrix = step->inputs[0];
  }
  const std::optional<TensorType>& type = graph.value(product.matrix).type;
  const bool fits = graph.value(product.matrix).producer == kNoNode && type &&
                    type->dtype == DType::kFloat32 && type->dims.size() == 2 && type->is_static();
  return fits ? std::optional(product) : std::nullopt;
}

std::vector<Operand> FindOperands(const Graph& lowered) {
  std::vector<Operand> operands;
  if (!lowered.is_onnx()) return operands;
  for (NodeId id = 0; id < lowered.node_count(); ++id) {
    const Node& node = lowered.node(id);
    if (const std::optional<WeightProduct> product = WeightProduct::Of(lowered, node)) {
      operands.push_back({product->matrix, WeightUse::kProduct, id});
    } else if (IsOneOf(node, {"Conv", "ConvTranspose"}) && node.inputs.size() > 1 &&
               node.inputs[1] != kNoValue) {
      operands.push_back({node.inputs[1], WeightUse::kConvolution, id});
    }
  }
  AddTables(lowered, operands);
  absl::flat_hash_set<ValueId> seen;
  std::erase_if(operands, [&](const Operand& operand) {
    return !IsFloat32Weight(lowered.value(operand.weight)) || !seen.insert(operand.weight).second;
  });
  return operands;
}

}  // namespace kerf
