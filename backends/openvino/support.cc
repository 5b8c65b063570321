#include "backends/openvino/support.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/onnx/ops/infer.h"
#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::openvino {
namespace {

using onnx_ops::AttrOf;
using onnx_ops::Ints;
using onnx_ops::IsOneOf;
using Ops = absl::flat_hash_set<std::string_view>;

// The tests hold each of these to ONNX Runtime, on the conformance suite and on random models.
bool IsOffered(const std::string& op, bool on_integers) {
  static const Ops kOnAllTypes = absl::StrSplit(
      "Abs Add And Cast Clip Concat Constant ConstantOfShape CumSum DepthToSpace Div Equal Expand "
      "Flatten Gather Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mul Neg Not Or Pad "
      "Range ReduceMax ReduceMin ReduceSum Reshape Shape Slice SpaceToDepth Split Squeeze Sub Tile "
      "Transpose Trilu Unsqueeze Where Xor",
      ' ');
  static const Ops kOnFloats = absl::StrSplit(
      "AveragePool BatchNormalization Ceil Conv ConvTranspose Cos Dropout Elu Erf Exp Floor Gelu "
      "Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization "
      "LayerNormalization LeakyRelu Log LogSoftmax MatMul MaxPool Mean Pow PRelu Reciprocal "
      "ReduceL2 ReduceMean Relu Sigmoid Sin Softmax Softplus Sqrt Sum Tanh",
      ' ');
  return kOnAllTypes.contains(op) || (!on_integers && kOnFloats.contains(op));
}

std::string WhyNotItsType(const Value& value) {
  if (!value.type || !value.type->ranked) return "a value that is no tensor of a known rank";
  const DType dtype = value.type->dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kInt64 && dtype != DType::kInt32 &&
      dtype != DType::kBool)
    return std::string(Info(dtype).name);
  return value.type->MaxBytes() == 0 ? "an empty tensor" : "";
}

// OpenVINO cuts it down to 32 bits, which leaves only the end of a Slice as it was meant.
bool IsWideConstant(const Graph& graph, ValueId id) {
  const Tensor* constant = onnx_ops::ConstantOf(graph, id);
  return constant != nullptr &&
         std::ranges::any_of(constant->Integers().value_or(Ints()),
                             [](int64_t number) { return !std::in_range<int32_t>(number); });
}

bool AnyNegative(const Ints& numbers) {
  return std::ranges::any_of(numbers, [](int64_t number) { return number < 0; });
}

std::string WhyNotItsWindow(const Node& node) {
  if (AttrOf<int64_t>(node, "ceil_mode", 0) != 0) return "ceil_mode";
  const Ints dilations = AttrOf(node, "dilations", Ints());
  const bool dilates = std::ranges::count(dilations, 1) != std::ssize(dilations);
  const bool pads_itself = AttrOf<std::string>(node, "auto_pad", "").starts_with("SAME");
  if (dilates && (pads_itself || node.op == "AveragePool")) return "these dilations";
  if (pads_itself && node.op != "Conv") return "auto_pad";
  return node.attrs.contains("output_shape") ? "output_shape" : "";
}

std::string WhyNotItsPadding(const Graph& graph, const Node& node) {
  if (AttrOf<std::string>(node, "mode", "constant") != "constant") return "this mode";
  if (node.inputs.size() > 3) return "axes";
  if (node.inputs.size() < 2)
    return AnyNegative(AttrOf(node, "pads", Ints())) ? "negative pads" : "";
  const Tensor* pads = onnx_ops::ConstantOf(graph, node.inputs[1]);
  return pads == nullptr || AnyNegative(pads->Integers().value_or(Ints()))
             ? "pads that may be negative"
             : "";
}

std::string WhyNotItsRange(const Graph& graph, const Node& node) {
  if (graph.type(node.outputs[0]).dtype == DType::kFloat32) return "float32";
  const Tensor* delta = onnx_ops::ConstantOf(graph, node.inputs.back());
  return delta == nullptr || AnyNegative(delta->Integers().value_or(Ints()))
             ? "a step that may be negative"
             : "";
}

std::string WhyNotItsForm(const Graph& graph, const Node& node) {
  const auto is_named = [&](ValueId id) { return graph.value(id).role != Value::Role::kOmitted; };
  if (node.op != "Split" && std::ranges::count_if(node.outputs, is_named) > 1)
    return "more than one output";
  if (IsOneOf(node, {"AveragePool", "Conv", "ConvTranspose", "MaxPool"}))
    return WhyNotItsWindow(node);
  if (node.op == "Pad") return WhyNotItsPadding(graph, node);
  if (node.op == "Cast" && graph.type(node.inputs[0]).dtype == DType::kFloat32 &&
      graph.type(node.outputs[0]).dtype == DType::kBool)
    return "float32 to bool";
  if (node.op == "Range") return WhyNotItsRange(graph, node);
  if (node.op == "Tile" && onnx_ops::ConstantOf(graph, node.inputs.back()) == nullptr)
    return "repeats that are not constant";
  if (AttrOf<int64_t>(node, "training_mode", 0) != 0 ||
      (node.op == "Dropout" && node.inputs.size() > 2))
    return "training_mode";
  return "";
}

// What the op differs on, such as "float64".
std::string WhyNotOffered(const Graph& graph, const Node& node) {
  for (const ValueId id : node.reads()) {
    if (std::string why = WhyNotItsType(graph.value(id)); !why.empty()) return why;
    if (node.op != "Slice" && IsWideConstant(graph, id)) return "integers of more than 32 bits";
  }
  for (const ValueId id : node.outputs) {
    if (graph.value(id).role == Value::Role::kOmitted) continue;
    if (std::string why = WhyNotItsType(graph.value(id)); !why.empty()) return why;
  }
  const bool on_integers = !node.inputs.empty() && node.inputs[0] != kNoValue &&
                           graph.type(node.inputs[0]).dtype != DType::kFloat32;
  return IsOffered(node.op, on_integers) ? WhyNotItsForm(graph, node) : "integers";
}

}  // namespace

std::string WhyNotOffered(Graph graph) {
  // A partition declares only the types of its inputs and outputs.
  std::vector<OnnxType> declared;
  for (const Value& value : graph.values()) declared.push_back(OnnxType::Of(value));
  if (const auto gaps = onnx_ops::InferShapes(graph, declared, {}); !gaps.ok())
    return std::string(gaps.status().message());
  for (const Node& node : graph.nodes()) {
    const bool is_known = node.domain.empty() && IsOffered(node.op, /*on_integers=*/false);
    const std::string why = is_known ? WhyNotOffered(graph, node) : "";
    if (is_known && why.empty()) continue;
    return absl::StrCat("it is not known to give ONNX Runtime's answers for ", node.op,
                        is_known ? " with " : "", why);
  }
  for (const ValueId id : graph.outputs()) {
    if (IsWideConstant(graph, id)) return "it has no integers of more than 32 bits";
  }
  return "";
}

}  // namespace kerf::openvino
