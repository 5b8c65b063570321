#include "base/limits.h"
#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/packed.h"

namespace kerf::caffe2_ops {
namespace {

// An input, flattened to a matrix at the axis that an argument names.
struct Matrix {
  static Matrix Of(const Op& op, int input, std::string_view axis_argument, bool transposed) {
    const int64_t axis = op.Axis(op.Int(axis_argument, 1), op.rank(input));
    return {{SizeTo(op.dims(input), axis), SizeFrom(op.dims(input), axis)}, transposed};
  }

  const Dim& rows() const { return stored[transposed ? 1 : 0]; }
  const Dim& columns() const { return stored[transposed ? 0 : 1]; }

  Shape stored;
  bool transposed;
};

Matrix WeightOfFC(const Op& op) {
  const bool as_given =
      op.node().op == "FCTransposed" || (IsPackedFC(op.node()) && op.Flag(kTransposedArgument));
  return Matrix::Of(op, 1, "axis_w", /*transposed=*/!as_given);
}

// FBGEMM saturates.
ValueId ToFloat16(Lowering& op, int input, ValueId matrix) {
  constexpr float kLargest = 65504;
  if (op.dtype(input) == DType::kFloat16) return matrix;
  op.RequireFloat(input);
  return op.Cast(op.Emit("Clip", {matrix, op.Scalar(-kLargest), op.Scalar(kLargest)}),
                 DType::kFloat16);
}

Results InferFC(const Op& op) {
  const Matrix weight = WeightOfFC(op);
  const int64_t axis = op.Axis(op.Int("axis", 1), op.rank(0));
  op.Same(SizeFrom(op.dims(0), axis), weight.rows(), 0, 1);
  op.SameShape(op.dims(2), {weight.columns()}, 2, 1);
  return {TensorType{op.dtype(0), Join(Range(op.dims(0), 0, axis), {weight.columns()})}};
}

Values LowerFC(Lowering& op) {
  const Matrix weight = WeightOfFC(op);
  const Shape rows = Matrix::Of(op, 0, "axis", false).stored;
  const ValueId input = op.InAs(0, rows);
  ValueId matrix = op.InAs(1, weight.stored);
  if (IsPackedFC(op.node())) matrix = op.Cast(ToFloat16(op, 1, matrix), DType::kFloat32);
  const ValueId product =
      op.Emit("Gemm", {input, matrix, op.In(2)}, {{"transB", weight.transposed ? 1 : 0}});
  return op.OutputDims().size() == 2 ? product : op.Reshape(product, op.OutputDims());
}

std::vector<Expectation> ExpectFCInput(const Op& op) {
  if (!op.has_type(1) || op.Int("axis", 1) != 1) return {};
  const DType dtype = IsPackedFC(op.node()) ? DType::kFloat32 : op.dtype(1);
  return {{0, DimKind::kBatch, {dtype, {WeightOfFC(op).rows()}}}};
}

OpDef FullyConnected(const std::string& name, std::string_view limits = "") {
  return {.name = name,
          .inputs = {3, 3},
          .infer = InferFC,
          .lower = LowerFC,
          .rows_independent = Always,
          .depth = [](const Op& op) { return WeightOfFC(op).rows(); },
          .expects = ExpectFCInput,
          .limits = limits};
}

// Either gives a row for each of the FC's outputs.
OpDef Packer(const std::string& name, bool transposes) {
  const auto matrix_of = [transposes](const Op& op) {
    return Matrix::Of(op, 0, "axis_w", transposes);
  };
  return {.name = name,
          .infer = [matrix_of](const Op& op) -> Results {
            const Matrix matrix = matrix_of(op);
            return {TensorType{DType::kFloat16, {matrix.rows(), matrix.columns()}}};
          },
          .lower =
              [matrix_of](Lowering& op) {
                const Matrix matrix = matrix_of(op);
                const ValueId stored = op.InAs(0, matrix.stored);
                return ToFloat16(op, 0,
                                 op.Transpose(stored, matrix.transposed ? Ints{1, 0} : Ints{0, 1}));
              },
          .offload = Offload::kWithOthers,
          .limits = "a reader on the host"};
}

Matrix MatMulOperand(const Op& op, int input) {
  return input == 0 ? Matrix::Of(op, 0, "axis_a", op.Flag("trans_a"))
                    : Matrix::Of(op, 1, "axis_b", op.Flag("trans_b"));
}

Results InferMatMul(const Op& op) {
  const Matrix a = MatMulOperand(op, 0);
  const Matrix b = MatMulOperand(op, 1);
  op.Same(a.columns(), b.rows(), 0, 1);
  return {TensorType{op.dtype(0), {a.rows(), b.columns()}}};
}

Values LowerMatMul(Lowering& op) {
  const auto operand = [&](int input) {
    const Matrix matrix = MatMulOperand(op, input);
    return op.Transpose(op.InAs(input, matrix.stored), matrix.transposed ? Ints{1, 0} : Ints{0, 1});
  };
  return op.Emit("MatMul", {operand(0), operand(1)});
}

// How BatchMatMul reorders an input's axes. A vector is never transposed.
Ints BatchPermutation(const Op& op, int input) {
  op.RequireRank(input, 1, kMaxRank);
  Ints permutation = Iota(0, op.rank(input));
  if (op.rank(input) > 1 && op.Flag(input == 0 ? "trans_a" : "trans_b")) {
    std::swap(permutation[permutation.size() - 2], permutation.back());
  }
  return permutation;
}

Shape BatchOperand(const Op& op, int input) {
  Shape dims;
  for (const int64_t axis : BatchPermutation(op, input)) dims.push_back(op.dims(input)[axis]);
  return dims;
}

Shape BatchOf(const Shape& matrices) {
  return Range(matrices, 0, std::max<int64_t>(std::ssize(matrices) - 2, 0));
}

Results InferBatchMatMul(const Op& op) {
  const Shape a = BatchOperand(op, 0);
  const Shape b = BatchOperand(op, 1);
  op.Require(b.size() > 1 || a.size() == 1 || !op.Flag("trans_a"),
             "transposes a matrix that it multiplies by a vector");
  op.Same(a.back(), b[b.size() > 1 ? b.size() - 2 : 0], 0, 1);
  Shape dims = op.Broadcast(BatchOf(a), BatchOf(b), 0, 1);
  if (a.size() > 1) dims.push_back(a[a.size() - 2]);
  if (b.size() > 1) dims.push_back(b.back());
  return {TensorType{op.dtype(0), dims.empty() ? Shape{1} : dims}};
}

// ONNX Runtime cannot broadcast against an empty batch, so MatMul never has to.
Values LowerBatchMatMul(Lowering& op) {
  Shape a = BatchOperand(op, 0);
  Shape b = BatchOperand(op, 1);
  const auto operand = [&](int input, const Shape& dims) {
    const ValueId transposed = op.Transpose(op.In(input), BatchPermutation(op, input));
    return dims == BatchOperand(op, input) ? transposed : op.Reshape(transposed, dims);
  };
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.emplace_back(1);
  if (Product(BatchOf(b)) == 1) {
    a = {SizeTo(a, std::ssize(a) - 1), a.back()};
    b = Range(b, std::ssize(b) - 2, std::ssize(b));
  }
  ValueId left = operand(0, a);
  ValueId right = operand(1, b);
  if (BatchOf(a) != BatchOf(b) && !Product(Join(BatchOf(a), BatchOf(b))).is_constant()) {
    left = op.Emit("Expand", {left, op.Sizes(Join(BatchOf(b), {1, 1}))});
    right = op.Emit("Expand", {right, op.Sizes(Join(BatchOf(a), {1, 1}))});
  }
  const ValueId product = op.Emit("MatMul", {left, right});
  const bool as_given = a == BatchOperand(op, 0) && b == BatchOperand(op, 1);
  return as_given ? product : op.Reshape(product, op.OutputDims());
}

}  // namespace

std::vector<OpDef> MatMulOps() {
  return {
      FullyConnected("FC"),
      FullyConnected("FCTransposed"),
      FullyConnected("FbFCPacked", "a weight whose unpacked form is gone, or is not in --weights"),
      Packer("FbGemmPack", /*transposes=*/false),
      Packer("FbGemmPackTranspose", /*transposes=*/true),
      {.name = "MatMul",
       .inputs = {2, 2},
       .infer = InferMatMul,
       .lower = LowerMatMul,
       .rows_independent = [](const Op& op) { return op.type(1).is_static(); },
       .depth = [](const Op& op) { return MatMulOperand(op, 0).columns(); }},
      {.name = "BatchMatMul",
       .inputs = {2, 2},
       .infer = InferBatchMatMul,
       .lower = LowerBatchMatMul,
       .rows_independent = [](const Op& op) { return op.type(1).is_static() || op.rank(1) > 2; },
       .depth = [](const Op& op) { return BatchOperand(op, 0).back(); },
       .limits = "trans_a with a vector on the right"},
  };
}

}  // namespace kerf::caffe2_ops
