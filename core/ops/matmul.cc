#include "core/base/limits.h"
#include "core/ops/families.h"

namespace kerf::ops {
namespace {

// FC's weight, seen as a matrix.
struct Weights {
  static Weights Of(const Op& op) {
    const int64_t axis = op.Axis(op.Int("axis_w", 1), op.rank(1));
    return {SizeTo(op.dims(1), axis), SizeFrom(op.dims(1), axis)};
  }

  Dim outputs;
  Dim inputs;
};

Results InferFC(const Op& op) {
  for (int i = 0; i < 3; ++i) op.RequireFloat(i);
  const Weights weights = Weights::Of(op);
  const int64_t axis = op.Axis(op.Int("axis", 1), op.rank(0));
  op.Same(SizeFrom(op.dims(0), axis), weights.inputs, 0, 1);
  op.SameShape(op.dims(2), {weights.outputs}, 2, 1);
  return {TensorType{op.dtype(0), Join(Range(op.dims(0), 0, axis), {weights.outputs})}};
}

void LowerFC(Lowering& op) {
  const Weights weights = Weights::Of(op);
  const int64_t axis = op.Axis(op.Int("axis", 1), op.rank(0));
  const ValueId rows = op.InAs(0, {SizeTo(op.dims(0), axis), weights.inputs});
  const ValueId matrix = op.InAs(1, {weights.outputs, weights.inputs});
  const ValueId product = op.Emit("Gemm", {rows, matrix, op.In(2)}, {{"transB", 1}});
  op.SetOutput(0, axis == 1 ? product : op.Reshape(product, op.OutputType(0).dims));
}

std::vector<Expectation> ExpectFCInput(const Op& op) {
  if (!op.has_type(1) || op.Int("axis", 1) != 1) return {};
  return {{0, DimKind::kBatch, DType::kFloat32, {Weights::Of(op).inputs}}};
}

// One side of BatchMatMul, after its transposition.
Shape Operand(const Op& op, int input) {
  op.RequireFloat(input);
  op.RequireRank(input, 2, kMaxRank);
  Shape dims = op.dims(input);
  if (op.Flag(input == 0 ? "trans_a" : "trans_b")) std::swap(dims[dims.size() - 2], dims.back());
  return dims;
}

Results InferBatchMatMul(const Op& op) {
  const Shape a = Operand(op, 0);
  const Shape b = Operand(op, 1);
  op.Same(a.back(), b[b.size() - 2], 0, 1);
  Shape batch = op.SameShape(Range(a, 0, op.rank(0) - 2), Range(b, 0, op.rank(1) - 2), 0, 1);
  return {TensorType{op.dtype(0), Join(batch, {a[a.size() - 2], b.back()})}};
}

void LowerBatchMatMul(Lowering& op) {
  const auto operand = [&](int input, std::string_view flag) {
    Ints permutation = Iota(0, op.rank(input));
    if (op.Flag(flag)) std::swap(permutation[permutation.size() - 2], permutation.back());
    return op.Transpose(op.In(input), permutation);
  };
  op.SetOutput(0, op.Emit("MatMul", {operand(0, "trans_a"), operand(1, "trans_b")}));
}

}  // namespace

std::vector<OpDef> MatMulOps() {
  return {
      {.name = "FC",
       .inputs = {3, 3},
       .infer = InferFC,
       .lower = LowerFC,
       .expects = ExpectFCInput},
      {.name = "BatchMatMul",
       .inputs = {2, 2},
       .infer = InferBatchMatMul,
       .lower = LowerBatchMatMul},
  };
}

}  // namespace kerf::ops
