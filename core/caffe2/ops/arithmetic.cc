#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

void RequireSameDType(const Op& op, int a, int b) {
  if (op.dtype(a) != op.dtype(b)) op.Misfit(a, b, "their element types differ");
}

// Under legacy broadcasting: the second input's shape, padded with ones to line up with the first.
Shape LegacyOperandDims(const Op& op) {
  const Shape& a = op.dims(0);
  const Shape& b = op.dims(1);
  if (Product(b) == 1) return {};
  int64_t axis = op.Int("axis", -1);
  if (const std::string letter = op.String("axis_str", ""); axis == -1 && !letter.empty()) {
    const size_t found = op.String("order", "NCHW").find(letter);
    op.Require(found != std::string::npos, "its axis_str is not in its order");
    axis = static_cast<int64_t>(found);
  }
  if (axis == -1) axis = std::ssize(a) - std::ssize(b);
  // Ones at the back of the operand may reach past the first input.
  int64_t end = std::ssize(b);
  while (b[end - 1] == 1) --end;
  if (axis < 0 || axis > std::ssize(a) - end) op.Misfit(0, 1, "it has too many dimensions");
  int64_t begin = 0;
  while (b[begin] == 1) ++begin;
  op.SameShape(Range(a, axis + begin, axis + end), Range(b, begin, end), 0, 1);
  return Join(Range(b, begin, end), Shape(a.size() - axis - end, 1));
}

Shape BinaryDims(const Op& op) {
  RequireSameDType(op, 0, 1);
  if (!op.Flag("broadcast")) return op.Broadcast(op.dims(0), op.dims(1), 0, 1);
  LegacyOperandDims(op);
  return op.dims(0);
}

ValueId EmitBinary(Lowering& op, const std::string& onnx_op) {
  const ValueId second = op.Flag("broadcast") ? op.InAs(1, LegacyOperandDims(op)) : op.In(1);
  return op.Emit(onnx_op, {op.In(0), second});
}

OpDef Binary(const std::string& name, const LoweringRule& lower, std::optional<DType> result) {
  return {.name = name,
          .inputs = {2, 2},
          .infer = [result](const Op& op) -> Results {
            return {TensorType{result.value_or(op.dtype(0)), BinaryDims(op)}};
          },
          .lower = lower,
          .rows_independent = Always,
          .any_dtype = true};
}

OpDef Arithmetic(const std::string& name) {
  return Binary(name, [name](Lowering& op) { return EmitBinary(op, name); }, std::nullopt);
}

OpDef Predicate(const std::string& name, const std::string& onnx_op) {
  return Binary(name, [onnx_op](Lowering& op) { return EmitBinary(op, onnx_op); }, DType::kBool);
}

// An integer division by zero would kill the server, not only the caller.
OpDef Division() {
  OpDef def = Arithmetic("Div");
  def.any_dtype = false;
  def.limits = "integers";
  return def;
}

Values LowerNotEqual(Lowering& op) { return op.Emit("Not", {EmitBinary(op, "Equal")}); }

Results InferPow(const Op& op) {
  if (op.num_inputs() == 2) return {TensorType{op.dtype(0), BinaryDims(op)}};
  op.Require(op.Has("exponent"), "has no exponent");
  return {op.type(0)};
}

Values LowerPow(Lowering& op) {
  if (op.num_inputs() == 2) return EmitBinary(op, "Pow");
  return op.Emit("Pow", {op.In(0), op.Scalar(op.Float("exponent", 0))});
}

// The type of every `step`th input, which must be the same.
TensorType CommonType(const Op& op, int first, int step) {
  TensorType type = op.type(first);
  for (int i = first + step; i < op.num_inputs(); i += step) {
    RequireSameDType(op, first, i);
    type.dims = op.SameShape(type.dims, op.dims(i), first, i);
  }
  return type;
}

OpDef Variadic(const std::string& name, const LoweringRule& lower, bool any_dtype = false) {
  return {.name = name,
          .inputs = {1, kAny},
          .infer = [](const Op& op) -> Results { return {CommonType(op, 0, 1)}; },
          .lower = lower,
          .rows_independent = Always,
          .any_dtype = any_dtype};
}

// ONNX's Sum takes no integers, and its Add is what backends fuse into a convolution.
ValueId Sum(Lowering& op) {
  ValueId sum = op.In(0);
  for (int i = 1; i < op.num_inputs(); ++i) sum = op.Add(sum, op.In(i));
  return sum;
}

ValueId Mean(Lowering& op) {
  return op.Div(Sum(op), op.Scalar(static_cast<float>(op.num_inputs())));
}

Results InferWeightedSum(const Op& op) {
  op.Require(op.num_inputs() % 2 == 0, "needs a weight for each tensor");
  for (int i = 1; i < op.num_inputs(); i += 2) {
    op.Require(Product(op.dims(i)) == 1, "%s is not one number", op.Show(i));
  }
  return {CommonType(op, 0, 2)};
}

Values LowerWeightedSum(Lowering& op) {
  const auto term = [&](int i) { return op.Mul(op.In(i), op.InAs(i + 1, {})); };
  ValueId sum = term(0);
  for (int i = 2; i < op.num_inputs(); i += 2) sum = op.Add(sum, term(i));
  return sum;
}

Shape ConditionDims(const Op& op) {
  if (op.node().op == "Where" && !op.Flag("broadcast_on_rows")) return op.dims(1);
  op.Require(op.rank(1) > 0, "has no rows to choose from");
  return With(Shape(op.rank(1), 1), 0, op.dims(1)[0]);
}

Results InferWhere(const Op& op) {
  op.Same(Product(op.dims(0)), Product(ConditionDims(op)), 0, 1);
  return {CommonType(op, 1, 1)};
}

Values LowerWhere(Lowering& op) {
  return op.Emit("Where", {op.InAs(0, ConditionDims(op)), op.In(1), op.In(2)});
}

OpDef Choice(const std::string& name) {
  return {.name = name,
          .inputs = {3, 3},
          .infer = InferWhere,
          .lower = LowerWhere,
          .rows_independent = Always,
          .any_dtype = true};
}

// The reverse of a legacy broadcast.
Results InferSumReduceLike(const Op& op) {
  LegacyOperandDims(op);
  return {TensorType{op.dtype(0), op.dims(1)}};
}

Values LowerSumReduceLike(Lowering& op) {
  const Shape operand = LegacyOperandDims(op);
  const Shape kept = Join(Shape(op.rank(0) - operand.size(), 1), operand);
  Ints axes = Iota(0, op.rank(0));
  std::erase_if(axes, [&](int64_t axis) { return kept[axis] != 1; });
  return op.Reshape(op.Reduce("Sum", op.In(0), axes, /*keep_dims=*/true), op.dims(1));
}

Values LowerMod(Lowering& op) {
  op.RequireIndices(0);
  const int64_t divisor = op.Int("divisor", 0);
  op.Require(divisor > 0, "its divisor is not positive");
  // ONNX's Mod follows the divisor's sign; C's % is what is left after a truncating division.
  const ValueId x = op.Cast(op.In(0), DType::kInt64);
  const ValueId by = op.Index(divisor);
  const ValueId rest = op.Flag("sign_follow_divisor") ? op.Emit("Mod", {x, by})
                                                      : op.Sub(x, op.Mul(op.Div(x, by), by));
  return op.Cast(rest, op.dtype(0));
}

OpDef Test(const std::string& name, bool any_dtype) {
  return {.name = name,
          .infer = [](const Op& op) -> Results { return {TensorType{DType::kBool, op.dims(0)}}; },
          .lower = [name](Lowering& op) { return op.Emit(name, {op.In(0)}); },
          .rows_independent = Always,
          .any_dtype = any_dtype};
}

}  // namespace

std::vector<OpDef> ArithmeticOps() {
  return {
      Arithmetic("Add"),
      Arithmetic("Sub"),
      Arithmetic("Mul"),
      Division(),
      Predicate("EQ", "Equal"),
      Binary("NE", LowerNotEqual, DType::kBool),
      Predicate("LT", "Less"),
      Predicate("LE", "LessOrEqual"),
      Predicate("GT", "Greater"),
      Predicate("GE", "GreaterOrEqual"),
      Predicate("And", "And"),
      Predicate("Or", "Or"),
      Predicate("Xor", "Xor"),
      Test("Not", /*any_dtype=*/true),
      Test("IsNaN", /*any_dtype=*/false),
      Variadic("Sum", Sum, /*any_dtype=*/true),
      Variadic("SumRelu", [](Lowering& op) { return op.Emit("Relu", {Sum(op)}); }),
      Variadic("Mean", Mean),
      Variadic("Max", [](Lowering& op) { return op.Emit("Max", op.AllInputs()); }),
      Variadic("Min", [](Lowering& op) { return op.Emit("Min", op.AllInputs()); }),
      {.name = "Pow",
       .inputs = {1, 2},
       .infer = InferPow,
       .lower = LowerPow,
       .rows_independent = Always},
      {.name = "WeightedSum",
       .inputs = {2, kAny},
       .infer = InferWeightedSum,
       .lower = LowerWeightedSum,
       .rows_independent = Always},
      Choice("Where"),
      Choice("Conditional"),
      {.name = "SumReduceLike",
       .inputs = {2, 2},
       .infer = InferSumReduceLike,
       .lower = LowerSumReduceLike},
      {.name = "Mod",
       .infer = LikeInput,
       .lower = LowerMod,
       .rows_independent = Always,
       .any_dtype = true,
       .limits = "a negative divisor"},
  };
}

}  // namespace kerf::caffe2_ops
