#include <array>

#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

// Int8 ops, without their prefix, and the float ops whose shapes they have.
constexpr auto kTwins = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Add", "Sum"},
    {"AddRelu", "Sum"},
    {"AveragePool", "AveragePool"},
    {"AveragePoolRelu", "AveragePool"},
    {"ChannelShuffle", "ChannelShuffle"},
    {"Concat", "Concat"},
    {"Conv", "Conv"},
    {"ConvRelu", "Conv"},
    {"ConvTranspose", "ConvTranspose"},
    {"FC", "FC"},
    {"Flatten", "Flatten"},
    {"LeakyRelu", "LeakyRelu"},
    {"MaxPool", "MaxPool"},
    {"MaxPoolRelu", "MaxPool"},
    {"Relu", "Relu"},
    {"Reshape", "Reshape"},
    {"ResizeNearest", "ResizeNearest"},
    {"RoIAlign", "RoIAlign"},
    {"Sigmoid", "Sigmoid"},
    {"Slice", "Slice"},
    {"Softmax", "Softmax"},
    {"Sum", "Sum"},
    {"SumRelu", "Sum"},
    {"Transpose", "Transpose"},
});

OpDef Retyped(const std::string& name, Arity inputs, DType dtype) {
  return {
      .name = name, .inputs = inputs, .infer = [dtype](const Op& op) -> Results {
        return {TensorType{dtype, op.num_inputs() > 0 ? op.dims(0) : ToShape(op.IntList("shape"))}};
      }};
}

}  // namespace

std::vector<OpDef> Int8Ops() {
  std::vector<OpDef> ops = {
      Retyped("Int8Quantize", {1, 2}, DType::kUInt8),
      Retyped("Int8Dequantize", {1, 1}, DType::kFloat32),
      Retyped("Int8GivenTensorFill", {0, 0}, DType::kUInt8),
      Retyped("Int8GivenIntTensorFill", {0, 0}, DType::kInt32),
  };
  for (const auto& [name, twin] : kTwins) {
    // The table is still being built, so the twin is looked up when a rule runs.
    const Node float_op{std::string(kCaffe2Domain), std::string(twin)};
    const auto depth = [float_op](const Op& op) {
      const OpDef& def = *FindOp(float_op);
      return def.depth ? def.depth(op) : 0;
    };
    const auto infer = [float_op](const Op& op) {
      op.Require(!op.Has("output_size"), "has an output_size");
      const OpDef& def = *FindOp(float_op);
      op.Require(op.num_inputs() >= def.inputs.least, "cannot have %d inputs", op.num_inputs());
      Results results = def.infer(op);
      results.erase(results.begin() + 1, results.end());
      return results;
    };
    ops.push_back({.name = "Int8" + std::string(name),
                   .inputs = {1, kAny},
                   .outputs = {1, 2},
                   .infer = infer,
                   .depth = depth,
                   .has_by_products = true});
  }
  return ops;
}

}  // namespace kerf::caffe2_ops
