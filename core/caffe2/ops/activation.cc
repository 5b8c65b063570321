#include <numbers>

#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

using Function = std::function<ValueId(Lowering&, ValueId)>;

OpDef Elementwise(const std::string& name, const Function& function) {
  return {.name = name,
          .infer = LikeInput,
          .lower = [function](Lowering& op) { return function(op, op.In(0)); },
          .rows_independent = Always};
}

// An argument, under its name in Caffe2 and in ONNX.
struct Parameter {
  const char* name;
  float fallback;
  const char* onnx_name = name;
};

// An op that ONNX has under the same name.
OpDef Direct(const std::string& name, const std::vector<Parameter>& parameters = {}) {
  return Elementwise(name, [name, parameters](Lowering& op, ValueId x) {
    Attrs attrs;
    for (const Parameter& p : parameters) attrs[p.onnx_name] = op.Float(p.name, p.fallback);
    return op.Emit(name, {x}, attrs);
  });
}

ValueId Clip(Lowering& op, ValueId x, float low, float high) {
  return op.Emit("Clip", {x, op.Scalar(low), op.Scalar(high)});
}

ValueId Negative(Lowering& op, ValueId x) { return op.Emit("Neg", {x}); }
ValueId Sqr(Lowering& op, ValueId x) { return op.Mul(x, x); }
ValueId Cube(Lowering& op, ValueId x) { return op.Mul(Sqr(op, x), x); }
ValueId Rsqrt(Lowering& op, ValueId x) { return op.Emit("Reciprocal", {op.Emit("Sqrt", {x})}); }
ValueId Scale(Lowering& op, ValueId x) { return op.Mul(x, op.Scalar(op.Float("scale", 1))); }
ValueId ReluN(Lowering& op, ValueId x) { return Clip(op, x, 0, op.Float("n", 6)); }
ValueId Swish(Lowering& op, ValueId x) { return op.Mul(x, op.Emit("Sigmoid", {x})); }

ValueId Mish(Lowering& op, ValueId x) {
  return op.Mul(x, op.Emit("Tanh", {op.Emit("Softplus", {x})}));
}

ValueId Cbrt(Lowering& op, ValueId x) {
  const ValueId root = op.Emit("Pow", {op.Emit("Abs", {x}), op.Scalar(1.0F / 3)});
  return op.Mul(op.Emit("Sign", {x}), root);
}

// Dividing by the rounded x undoes the error of rounding 1 + x.
ValueId Log1p(Lowering& op, ValueId x) {
  const ValueId sum = op.Add(x, op.Scalar(1));
  const ValueId rounded = op.Sub(sum, op.Scalar(1));
  const ValueId corrected = op.Mul(op.Emit("Log", {sum}), op.Div(x, rounded));
  return op.Emit("Where", {op.Emit("Equal", {rounded, op.Scalar(0)}), x, corrected});
}

ValueId Gelu(Lowering& op, ValueId x) {
  ValueId curve = kNoValue;
  if (op.Flag("fast_gelu")) {
    const ValueId cubic = op.Add(x, op.Mul(Cube(op, x), op.Scalar(0.044715F)));
    constexpr float kSqrtOfTwoOverPi =
        std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    curve = op.Emit("Tanh", {op.Mul(cubic, op.Scalar(kSqrtOfTwoOverPi))});
  } else {
    curve = op.Emit("Erf", {op.Div(x, op.Scalar(std::numbers::sqrt2_v<float>))});
  }
  const ValueId doubled = op.Mul(x, op.Add(curve, op.Scalar(1)));
  return op.Mul(doubled, op.Scalar(0.5F));
}

ValueId Logit(Lowering& op, ValueId x) {
  const float eps = op.Float("eps", 1e-6F);
  const ValueId p = Clip(op, x, eps, 1 - eps);
  return op.Emit("Log", {op.Div(p, op.Sub(op.Scalar(1), p))});
}

ValueId ClipToArguments(Lowering& op, ValueId x) {
  using Limits = std::numeric_limits<float>;
  return Clip(op, x, op.Float("min", Limits::lowest()), op.Float("max", Limits::max()));
}

ValueId ReplaceNaN(Lowering& op, ValueId x) {
  return op.Emit("Where", {op.Emit("IsNaN", {x}), op.Scalar(op.Float("value", 0)), x});
}

// Caffe2's sign of NaN is 0.
ValueId Sign(Lowering& op, ValueId x) {
  return op.Emit("Where", {op.Emit("IsNaN", {x}), op.Scalar(0), op.Emit("Sign", {x})});
}

// Not ONNX's Softplus, which rounds better than Caffe2 does and so gives other answers.
ValueId Softplus(Lowering& op, ValueId x) {
  return op.Emit("Log", {op.Emit("Add", {op.Emit("Exp", {x}), op.Scalar(1)})});
}

ValueId Stump(Lowering& op, ValueId x) {
  const ValueId low = op.Emit("LessOrEqual", {x, op.Scalar(op.Float("threshold", 0))});
  return op.Emit("Where",
                 {low, op.Scalar(op.Float("low_value", 0)), op.Scalar(op.Float("high_value", 0))});
}

Results InferScaleBlobs(const Op& op) {
  Results results;
  for (int i = 0; i < op.num_outputs(); ++i) results.emplace_back(op.type(i));
  return results;
}

Values LowerScaleBlobs(Lowering& op) {
  std::vector<ValueId> blobs = op.AllInputs();
  for (ValueId& blob : blobs) blob = Scale(op, blob);
  return blobs;
}

Results InferPRelu(const Op& op) {
  const Dim slopes = Product(op.dims(1));
  if (slopes != 1) {
    op.RequireRank(0, 2, kMaxRank);
    op.Same(op.ChannelsLast() ? op.dims(0).back() : op.dims(0)[1], slopes, 0, 1);
  }
  return {op.type(0)};
}

Values LowerPRelu(Lowering& op) {
  const bool shared = Product(op.dims(1)) == 1;
  return op.Emit("PRelu", {op.In(0), shared ? op.InAs(1, {}) : op.PerChannel(1, op.rank(0))});
}

int64_t GluAxis(const Op& op) { return op.Axis(op.Int("dim", -1), op.rank(0)); }

Results InferGlu(const Op& op) {
  const int64_t size = op.Fixed(op.dims(0)[GluAxis(op)]);
  op.Require(size % 2 == 0, "cannot halve a dimension of %d", size);
  return {TensorType{op.dtype(0), With(op.dims(0), GluAxis(op), size / 2)}};
}

Values LowerGlu(Lowering& op) {
  const auto halves = op.EmitMany("Split", {op.In(0)}, 2, {{"axis", GluAxis(op)}});
  return op.Mul(halves[0], op.Emit("Sigmoid", {halves[1]}));
}

Results InferDropout(const Op& op) {
  op.Require(op.Flag("is_test"), "is in training mode; set is_test=1");
  return {op.type(0)};
}

Values PassThrough(Lowering& op) { return op.In(0); }

}  // namespace

std::vector<OpDef> ActivationOps() {
  std::vector<OpDef> ops = {
      Direct("Elu", {{"alpha", 1}}),
      Direct("HardSigmoid", {{"alpha", 0.2F}, {"beta", 0.5F}}),
      Direct("LeakyRelu", {{"alpha", 0.01F}}),
      Direct("Selu", {{"alpha", 1.6732632F}, {"scale", 1.050701F, "gamma"}}),
      Direct("ThresholdedRelu", {{"alpha", 1}}),
      Elementwise("Cbrt", Cbrt),
      Elementwise("Clip", ClipToArguments),
      Elementwise("Cube", Cube),
      Elementwise("Gelu", Gelu),
      Elementwise("Log1p", Log1p),
      Elementwise("Logit", Logit),
      Elementwise("Mish", Mish),
      Elementwise("Negative", Negative),
      Elementwise("ReluN", ReluN),
      Elementwise("ReplaceNaN", ReplaceNaN),
      Elementwise("Rsqrt", Rsqrt),
      Elementwise("Scale", Scale),
      Elementwise("Sign", Sign),
      Elementwise("Softplus", Softplus),
      Elementwise("Sqr", Sqr),
      Elementwise("StumpFunc", Stump),
      Elementwise("Swish", Swish),
      {.name = "ScaleBlobs",
       .inputs = {1, kAny},
       .outputs = {1, kAny},
       .infer = InferScaleBlobs,
       .lower = LowerScaleBlobs,
       .rows_independent = Always},
      {.name = "PRelu",
       .inputs = {2, 2},
       .infer = InferPRelu,
       .lower = LowerPRelu,
       .rows_independent = Always},
      {.name = "Glu", .infer = InferGlu, .lower = LowerGlu, .rows_independent = Always},
      {.name = "Dropout",
       .outputs = {1, 2},
       .infer = InferDropout,
       .lower = PassThrough,
       .rows_independent = Always,
       .has_by_products = true,
       .limits = "training mode"},
  };
  for (const char* name : {"Abs", "Acos", "Asin",     "Atan", "Ceil",       "Cos",  "Cosh",
                           "Erf", "Exp",  "Floor",    "Log",  "Reciprocal", "Relu", "Sigmoid",
                           "Sin", "Sinh", "Softsign", "Sqrt", "Tan",        "Tanh"}) {
    ops.push_back(Direct(name));
  }
  for (const char* name :
       {"Alias", "Copy", "CopyFromCPUInput", "EnsureCPUOutput", "EnsureDense", "StopGradient"}) {
    ops.push_back({.name = name,
                   .infer = LikeInput,
                   .lower = PassThrough,
                   .rows_independent = Always,
                   .any_dtype = true});
  }
  return ops;
}

}  // namespace kerf::caffe2_ops
