#include "core/onnx/ops/rows.h"

#include "core/onnx/ops/placement.h"

namespace kerf::onnx_ops {

// Zeros are valid indices unless some op computes with them first, and are no divisor.
bool TakesPaddedIntegers(const Graph& graph, const Node& node) {
  if (IsOneOf(node, {"Div", "Mod"})) return graph.type(node.inputs.at(1)).is_static();
  if (!IsOneOf(node, {"Gather", "GatherElements", "GatherND", "ScatterElements"}))
    return node.domain.empty();
  const ValueId indices = node.inputs.at(1);
  return graph.type(indices).is_static() || graph.value(indices).role == Value::Role::kInput;
}

}  // namespace kerf::onnx_ops
