#include "core/onnx/ops/rows.h"

#include <algorithm>

#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::onnx_ops {
namespace {

bool IsElementwise(const Node& node) {
  return IsOneOf(node, {"Abs",
                        "Add",
                        "And",
                        "Cast",
                        "Ceil",
                        "Celu",
                        "Clip",
                        "Cos",
                        "Dropout",
                        "Elu",
                        "Equal",
                        "Erf",
                        "Exp",
                        "Floor",
                        "Gelu",
                        "Greater",
                        "GreaterOrEqual",
                        "HardSigmoid",
                        "HardSwish",
                        "Identity",
                        "LeakyRelu",
                        "Less",
                        "LessOrEqual",
                        "Log",
                        "Max",
                        "Mean",
                        "Min",
                        "Mish",
                        "Mul",
                        "Neg",
                        "Not",
                        "Or",
                        "Pow",
                        "PRelu",
                        "Reciprocal",
                        "Relu",
                        "Round",
                        "Selu",
                        "Sigmoid",
                        "Sign",
                        "Sin",
                        "Softplus",
                        "Softsign",
                        "Sqrt",
                        "Sub",
                        "Sum",
                        "Tanh",
                        "Where",
                        "Xor"});
}

// These treat the first dimension of their first input as the batch.
bool WorksByImage(const Node& node) {
  return IsOneOf(node, {"AveragePool", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool",
                        "GlobalMaxPool", "InstanceNormalization", "LRN", "MaxPool", "SpaceToDepth",
                        "BatchNormalization"});
}

// These leave the order of the elements alone.
bool OnlyReshapes(const Node& node) {
  return IsOneOf(node, {"Flatten", "Reshape", "Squeeze", "Unsqueeze"});
}

}  // namespace

bool HasIndependentRows(const Graph& graph, const Node& node) {
  const auto varies = [&](ValueId id) { return id != kNoValue && !graph.type(id).is_static(); };
  const auto rank = [&](ValueId id) { return std::ssize(graph.type(id).dims); };
  if (node.inputs.empty() || node.inputs[0] == kNoValue || !graph.value(node.outputs[0]).type)
    return false;
  const ValueId first = node.inputs[0];
  const ValueId result = node.outputs[0];
  // Padding would divide an integer by zero.
  if (IsElementwise(node) ||
      (IsOneOf(node, {"Div"}) && graph.type(first).dtype == DType::kFloat32)) {
    return std::ranges::all_of(node.reads(),
                               [&](ValueId id) { return !varies(id) || rank(id) == rank(result); });
  }
  const auto along_other_axis = [&](int64_t fallback) {
    const auto axis = AttrOf<int64_t>(node, "axis", fallback);
    return axis != 0 && axis != -rank(first);
  };
  if (IsOneOf(node, {"Concat"})) return along_other_axis(0);
  if (IsOneOf(node, {"Gather"}) && !varies(first)) return !along_other_axis(0);
  if (std::ranges::count_if(node.inputs, varies) != 1 || !varies(first)) return false;
  // More outputs mean training, or indices that count all rows.
  if (WorksByImage(node)) return node.outputs.size() == 1;
  if (IsOneOf(node, {"Gather", "Split"})) return along_other_axis(0);
  if (IsOneOf(node, {"Softmax", "LogSoftmax", "LayerNormalization"}))
    return rank(first) > 1 && along_other_axis(-1);
  if (IsOneOf(node, {"Gemm"})) return AttrOf<int64_t>(node, "transA", 0) == 0;
  if (IsOneOf(node, {"MatMul"})) return rank(first) > 1 && rank(first) >= rank(node.inputs[1]);
  // The one dimension that varies is first on both sides.
  return OnlyReshapes(node) || IsOneOf(node, {"Transpose"});
}

}  // namespace kerf::onnx_ops
