#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

OpDef RowWise(const std::string& name, int inputs, const ShapeRule& infer,
              const LoweringRule& lower) {
  return {.name = name,
          .inputs = {inputs, inputs},
          .infer = infer,
          .lower = lower,
          .rows_independent = Always};
}

// The dimensions that inputs 1 and 2 hold one number for.
Shape FeatureDims(const Op& op, int64_t axis) {
  const Shape features = Range(op.dims(0), op.Axis(axis, op.rank(0)), op.rank(0));
  for (const int input : {1, 2}) op.Same(Product(features), Product(op.dims(input)), 0, input);
  return features;
}

Results InferElementwiseLinear(const Op& op) {
  FeatureDims(op, op.Int("axis", 1));
  return {op.type(0)};
}

Values LowerElementwiseLinear(Lowering& op) {
  const Shape features = FeatureDims(op, op.Int("axis", 1));
  const ValueId scaled = op.Mul(op.In(0), op.InAs(1, features));
  return op.Add(scaled, op.InAs(2, features));
}

Results InferBoxCox(const Op& op) {
  FeatureDims(op, 1);
  return {op.type(0)};
}

Values LowerBoxCox(Lowering& op) {
  const Shape features = FeatureDims(op, 1);
  const ValueId lambda = op.InAs(1, features);
  const ValueId x = op.Emit("Max", {op.Add(op.In(0), op.InAs(2, features)), op.Scalar(1e-6F)});
  const ValueId raised = op.Emit("Pow", {x, lambda});
  const ValueId power = op.Div(op.Sub(raised, op.Scalar(1)), lambda);
  return op.Emit("Where", {op.Emit("Equal", {lambda, op.Scalar(0)}), op.Emit("Log", {x}), power});
}

Results InferBucketize(const Op& op) { return {TensorType{DType::kInt32, op.dims(0)}}; }

// The bucket is the number of boundaries below the value.
Values LowerBucketize(Lowering& op) {
  const std::vector<float> bounds = op.FloatList("boundaries");
  const ValueId x = op.Emit("Unsqueeze", {op.In(0), op.List({-1})});
  const ValueId above = op.Emit(
      "Greater", {x, op.Constant(Tensor::Of(DType::kFloat32, {std::ssize(bounds)}, bounds))});
  return op.Reduce("Sum", op.Cast(above, DType::kInt32), {op.rank(0)}, /*keep_dims=*/false);
}

Results InferScaledRows(const Op& op) {
  op.RequireRank(0, 1, kMaxRank);
  op.Same(op.dims(0)[0], Product(op.dims(1)), 0, 1);
  return {op.type(0)};
}

ValueId PerRow(Lowering& op) {
  return op.InAs(1, With(Shape(op.rank(0), 1), 0, Product(op.dims(1))));
}

Values LowerRowMul(Lowering& op) { return op.Mul(op.In(0), PerRow(op)); }

// A row whose scale is 0 stays as it is.
Values LowerSquareRootDivide(Lowering& op) {
  const ValueId scale = op.Cast(PerRow(op), DType::kFloat32);
  const ValueId is_zero = op.Emit("Equal", {scale, op.Scalar(0)});
  const ValueId root = op.Emit("Where", {is_zero, op.Scalar(1), op.Emit("Sqrt", {scale})});
  return op.Div(op.In(0), root);
}

Results InferWeightedRows(const Op& op) {
  op.Require(op.Int("num_reduce_dim", 1) == 1, "reduces more than the rows");
  InferScaledRows(op);
  return {TensorType{op.dtype(0), Range(op.dims(0), 1, op.rank(0))}};
}

Values LowerWeightedRows(Lowering& op) {
  return op.Reduce("Sum", LowerRowMul(op).ids[0], {0}, false);
}

Results InferTwoClass(const Op& op) { return {TensorType{op.dtype(0), Join(op.dims(0), {2})}}; }

Values LowerTwoClass(Lowering& op) {
  const ValueId p = op.Emit("Unsqueeze", {op.In(0), op.List({-1})});
  return op.Emit("Concat", {op.Sub(op.Scalar(1), p), p}, {{"axis", -1}});
}

// An op that compares two tensors row by row.
OpDef Distance(const std::string& name,
               const std::function<ValueId(Lowering&, ValueId, ValueId)>& of_rows) {
  const auto infer = [](const Op& op) -> Results {
    op.RequireRank(0, 1, kMaxRank);
    return {TensorType{op.dtype(0), {op.SameShape(op.dims(0), op.dims(1), 0, 1)[0]}}};
  };
  return RowWise(name, 2, infer, [of_rows](Lowering& op) {
    const auto rows = [&](int i) { return op.InAs(i, {op.dims(i)[0], SizeFrom(op.dims(i), 1)}); };
    const ValueId x = rows(0);
    return of_rows(op, x, rows(1));
  });
}

ValueId Dot(Lowering& op, ValueId x, ValueId y) {
  return op.Reduce("Sum", op.Mul(x, y), {1}, false);
}

ValueId L1(Lowering& op, ValueId x, ValueId y) { return op.Reduce("L1", op.Sub(x, y), {1}, false); }

ValueId HalfSquaredL2(Lowering& op, ValueId x, ValueId y) {
  const ValueId sum = op.Reduce("SumSquare", op.Sub(x, y), {1}, false);
  return op.Mul(sum, op.Scalar(0.5F));
}

ValueId Cosine(Lowering& op, ValueId x, ValueId y) {
  const auto squared = [&](ValueId v) {
    return op.Emit("Max", {Dot(op, v, v), op.Scalar(1e-12F)});
  };
  const ValueId norms = op.Emit("Sqrt", {op.Emit("Mul", {squared(x), squared(y)})});
  return op.Div(Dot(op, x, y), norms);
}

}  // namespace

std::vector<OpDef> FeatureOps() {
  return {
      RowWise("ElementwiseLinear", 3, InferElementwiseLinear, LowerElementwiseLinear),
      RowWise("BatchBoxCox", 3, InferBoxCox, LowerBoxCox),
      RowWise("Bucketize", 1, InferBucketize, LowerBucketize),
      RowWise("RowMul", 2, InferScaledRows, LowerRowMul),
      RowWise("SquareRootDivide", 2, InferScaledRows, LowerSquareRootDivide),
      RowWise("MakeTwoClass", 1, InferTwoClass, LowerTwoClass),
      {.name = "ReduceFrontWeightedSum",
       .inputs = {2, 2},
       .infer = InferWeightedRows,
       .lower = LowerWeightedRows},
      Distance("DotProduct", Dot),
      Distance("L1Distance", L1),
      Distance("SquaredL2Distance", HalfSquaredL2),
      Distance("CosineSimilarity", Cosine),
  };
}

}  // namespace kerf::caffe2_ops
