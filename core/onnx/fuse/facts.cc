#include "core/onnx/fuse/facts.h"

#include <algorithm>

#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::fuse {

using onnx_ops::AttrOf;
using onnx_ops::IsOneOf;

const TensorType* ProvenType(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  if (!value.type) return nullptr;
  const TensorType& type = value.proven ? *value.proven : *value.type;
  // ONNX Runtime takes any shape for an input that is declared as a scalar.
  const bool is_any = value.role == Value::Role::kInput && type.dims.empty();
  return type.ranked && !is_any ? &type : nullptr;
}

bool HasRank(const Graph& graph, ValueId id, size_t rank) {
  const TensorType* type = ProvenType(graph, id);
  return type != nullptr && type->dims.size() == rank;
}

bool HoldsIndices(const Graph& graph, ValueId id) {
  const std::optional<TensorType>& type = graph.value(id).type;
  return type && (type->dtype == DType::kInt32 || type->dtype == DType::kInt64);
}

bool IsTable(const Graph& graph, ValueId id) {
  return HasRank(graph, id, 2) &&
         (graph.type(id).dtype == DType::kFloat32 || graph.type(id).dtype == DType::kFloat16);
}

const Node* ProducerOf(const Graph& graph, ValueId id, std::initializer_list<std::string_view> ops,
                       size_t inputs) {
  if (id == kNoValue || graph.value(id).producer == kNoNode) return nullptr;
  const Node& node = graph.node(graph.value(id).producer);
  const bool fits = IsOneOf(node, ops) && node.inputs.size() >= inputs &&
                    std::ranges::count(std::span(node.inputs).first(inputs), kNoValue) == 0;
  return fits ? &node : nullptr;
}

bool GathersRows(const Node& gather) {
  const auto axis = AttrOf<int64_t>(gather, "axis", 0);
  return axis == 0 || axis == -2;
}

bool CastsTo(const Node& cast, DType dtype) {
  return IsOneOf(cast, {"Cast"}) && AttrOf<int64_t>(cast, "to", 0) == static_cast<int64_t>(dtype);
}

ValueId Flattest(const Graph& graph, ValueId id) {
  constexpr int kMostSteps = 16;
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* node =
        ProducerOf(graph, id, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"});
    if (node == nullptr || !graph.value(node->inputs[0]).type) break;
    const bool widens = CastsTo(*node, DType::kInt64) && HoldsIndices(graph, node->inputs[0]);
    if (node->op == "Cast" && !widens) break;
    id = node->inputs[0];
  }
  return id;
}

std::optional<lookup_op::Pooling> PoolingOf(const Node& node) {
  if (node.inputs.empty() || node.inputs[0] == kNoValue || node.outputs.size() != 1)
    return std::nullopt;
  if (IsOneOf(node, {"ReduceSum"})) return lookup_op::Pooling::kSum;
  if (IsOneOf(node, {"ReduceMean"})) return lookup_op::Pooling::kMean;
  if (IsOneOf(node, {"ReduceMax"})) return lookup_op::Pooling::kMax;
  return std::nullopt;
}

}  // namespace kerf::fuse
