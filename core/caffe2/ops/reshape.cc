#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

// `total` / `divisor`, where the op runs only if that is a whole number.
Dim Quotient(const Op& op, const Dim& total, const Dim& divisor) {
  if (const std::optional<Dim> exact = Divide(total, divisor)) return *exact;
  op.Require(!total.is_constant() && divisor.is_constant() && divisor.bound() > 0,
             "cannot divide %s elements by %s", total.ToString(), divisor.ToString());
  return op.Unknown(total.bound() / divisor.bound());
}

// The requested shape, with each 0 resolved and a -1 still in it.
Shape Requested(const Op& op) {
  op.Require(op.Has("shape") != (op.num_inputs() == 2), "needs a shape argument or a shape input");
  Shape dims = op.num_inputs() == 2 ? op.Elements(1) : ToShape(op.IntList("shape"));
  op.Require(dims.size() <= kMaxRank, "gives more than %d dimensions", kMaxRank);
  for (size_t i = 0; i < dims.size(); ++i) {
    op.Require(dims[i].offset() >= -1, "its shape has the size %d", dims[i].offset());
    if (dims[i] == 0 && i < op.dims(0).size()) dims[i] = op.dims(0)[i];
  }
  op.Require(std::ranges::count(dims, Dim(-1)) <= 1, "its shape has more than one -1");
  return dims;
}

Results InferReshape(const Op& op) {
  Shape dims = Requested(op);
  const Dim total = Product(op.dims(0));
  if (const auto open = std::ranges::find(dims, Dim(-1)); open != dims.end()) {
    *open = 1;
    *open = Quotient(op, total, Product(dims));
  } else {
    op.Require(total.bound() == Product(dims).bound(),
               "%s has up to %d elements, which do not fill the shape %s", op.Show(0),
               total.bound(), ToString(dims));
  }
  const DType size_type = op.num_inputs() == 2 ? op.dtype(1) : DType::kInt64;
  return {TensorType{op.dtype(0), dims}, {{size_type, {op.rank(0)}}, op.dims(0)}};
}

// Where several sizes vary, the data's own shape may not show them all, but a shape input does.
ValueId Reshaped(Lowering& op) {
  const auto varies = [](const Dim& dim) { return !dim.is_constant(); };
  if (op.num_inputs() == 1 || std::ranges::count_if(op.OutputDims(), varies) < 2 ||
      op.Elements(1) != op.OutputDims()) {
    return op.InAs(0, op.OutputDims());
  }
  return op.Emit("Reshape", {op.In(0), op.Cast(op.In(1), DType::kInt64)}, {{"allowzero", 1}});
}

Values LowerReshape(Lowering& op) {
  const ValueId old_shape = op.Emit("Shape", {op.In(0)});
  return {Reshaped(op), op.Cast(old_shape, op.OutputType(1).dtype)};
}

Shape Flatten(const Op& op) {
  const int64_t axis = op.Int("axis", 1);
  op.Require(axis >= 0 && axis <= op.rank(0), "axis %d is out of range for %d dimensions", axis,
             op.rank(0));
  return {SizeTo(op.dims(0), axis), SizeFrom(op.dims(0), axis)};
}

Ints SortedDims(const Op& op) {
  Ints axes = op.IntList("dims");
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  op.Require(!axes.empty() && axes[0] >= 0, "needs dims, counted from the front");
  return axes;
}

Shape Squeeze(const Op& op) {
  const Ints axes = SortedDims(op);
  Shape dims = op.dims(0);
  for (const int64_t axis : std::views::reverse(axes)) {
    const auto dim = dims.begin() + op.Axis(axis, op.rank(0));
    op.Require(*dim == 1 || !dim->is_constant(), "cannot squeeze a dimension of %d", dim->bound());
    dims.erase(dim);
  }
  return dims;
}

Shape ExpandDims(const Op& op) {
  Shape dims = op.dims(0);
  for (const int64_t axis : SortedDims(op)) {
    dims.insert(dims.begin() + op.Axis(axis, std::ssize(dims) + 1), 1);
  }
  return dims;
}

Shape PrependDim(const Op& op) {
  op.RequireRank(0, 1, kMaxRank);
  const int64_t size = op.Int("dim_size", 0);
  return Join({size}, With(op.dims(0), 0, Quotient(op, op.dims(0)[0], size)));
}

Shape MergeDim(const Op& op) {
  op.RequireRank(0, 2, kMaxRank);
  return Join({SizeTo(op.dims(0), 2)}, Range(op.dims(0), 2, op.rank(0)));
}

Shape ResizeLike(const Op& op) {
  op.Same(Product(op.dims(0)), Product(op.dims(1)), 0, 1);
  return op.dims(1);
}

// An op that only gives its first input another shape. Where the first dimension varies before and
// after, the real rows stay in front of the padding.
OpDef Reshaping(const std::string& name, const std::function<Shape(const Op&)>& dims,
                int inputs = 1) {
  return {.name = name,
          .inputs = {inputs, inputs},
          .infer = [dims](const Op& op) -> Results { return {TensorType{op.dtype(0), dims(op)}}; },
          .lower = ReshapeToOutput,
          .rows_independent = Always,
          .any_dtype = true};
}

}  // namespace

std::vector<OpDef> ReshapeOps() {
  return {
      {.name = "Reshape",
       .inputs = {1, 2},
       .outputs = {2, 2},
       .infer = InferReshape,
       .lower = LowerReshape,
       .rows_independent = Always,
       .any_dtype = true,
       .has_by_products = true,
       .limits = "a shape input that depends on data"},
      Reshaping("Flatten", Flatten),
      Reshaping("FlattenToVec", [](const Op& op) { return Shape{Product(op.dims(0))}; }),
      Reshaping("Squeeze", Squeeze),
      Reshaping("ExpandDims", ExpandDims),
      Reshaping("PrependDim", PrependDim),
      Reshaping("MergeDim", MergeDim),
      Reshaping("ResizeLike", ResizeLike, 2),
  };
}

}  // namespace kerf::caffe2_ops
