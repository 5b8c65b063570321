#include <utility>

#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

// Where Concat joins and Split cuts.
struct Seam {
  int64_t axis;
  bool add_axis;
};

// `rank` is that of the joined tensor when no axis is added.
Seam SeamOf(const Op& op, int64_t rank) {
  op.Require(!op.Has("axis") || !op.Has("order"), "has both 'axis' and 'order'");
  if (op.node().op == "Int8Concat" && !op.Has("order"))
    return {op.Axis(op.Int("axis", 0), rank), false};
  if (!op.Has("axis")) return {op.Axis(op.ChannelsLast() ? 3 : 1, rank), false};
  const bool add_axis = op.Flag("add_axis");
  return {op.Axis(op.Int("axis", 1), rank + (add_axis ? 1 : 0)), add_axis};
}

Shape PartSizes(const Op& op, const Seam& seam) {
  Shape sizes;
  for (int i = 0; i < op.num_inputs(); ++i) {
    sizes.push_back(seam.add_axis ? 1 : op.dims(i)[seam.axis]);
  }
  return sizes;
}

// Nets build a shape for Reshape by joining sizes.
std::optional<Shape> JoinedElements(const Op& op, const Shape& joined) {
  if (joined.size() != 1 || std::cmp_greater(joined[0].bound(), kMaxRank)) return std::nullopt;
  Shape elements;
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (!op.value(i).elements) return std::nullopt;
    elements = Join(elements, op.Elements(i));
  }
  return elements;
}

Results InferConcat(const Op& op) {
  const Seam seam = SeamOf(op, op.rank(0));
  const auto without_seam = [&](int input) {
    Shape dims = op.dims(input);
    if (!seam.add_axis) dims.erase(dims.begin() + seam.axis);
    return dims;
  };
  Shape joined = without_seam(0);
  for (int i = 1; i < op.num_inputs(); ++i) {
    if (op.dtype(i) != op.dtype(0)) op.Misfit(0, i, "their element types differ");
    if (op.rank(i) != op.rank(0)) op.Misfit(0, i, "their ranks differ");
    joined = op.SameShape(joined, without_seam(i), 0, i);
  }
  const Shape sizes = PartSizes(op, seam);
  Dim total;
  for (const Dim& size : sizes) total = total + size;
  joined.insert(joined.begin() + seam.axis, total);
  return {{{op.dtype(0), joined}, JoinedElements(op, joined)},
          {{DType::kInt32, {op.num_inputs()}}, sizes}};
}

Values LowerConcat(Lowering& op) {
  const Seam seam = SeamOf(op, op.rank(0));
  std::vector<ValueId> parts = op.AllInputs();
  // Stacking is joining along the next axis, which takes one op for all parts and not one for each.
  const bool merges =
      seam.add_axis && seam.axis < op.rank(0) && op.dims(0)[seam.axis].is_constant();
  if (seam.add_axis && !merges) {
    const ValueId axes = op.List({seam.axis});
    for (ValueId& part : parts) part = op.Emit("Unsqueeze", {part, axes});
  }
  const ValueId joined = op.Emit("Concat", parts, {{"axis", seam.axis}});
  return {merges ? op.Reshape(joined, op.OutputDims()) : joined,
          op.Cast(op.Sizes(PartSizes(op, seam)), DType::kInt32)};
}

// Stacked tensors all have one shape, so any of them gives it to the rest.
std::vector<Expectation> ExpectLikeSiblings(const Op& op) {
  std::vector<Expectation> expected;
  int typed = 0;
  while (typed < op.num_inputs() && !op.has_type(typed)) ++typed;
  if (typed == op.num_inputs() || !op.Has("axis") || !op.Flag("add_axis")) return expected;
  for (int i = 0; i < op.num_inputs(); ++i)
    expected.push_back({i, DimKind::kUnknown, op.type(typed)});
  return expected;
}

// Split's axis counts in the input, with or without add_axis.
Seam SplitSeam(const Op& op) {
  return SeamOf(op, op.rank(0) - (op.Has("axis") && op.Flag("add_axis") ? 1 : 0));
}

Shape SplitSizes(const Op& op, const Seam& seam) {
  const Dim& total = op.dims(0)[seam.axis];
  Shape sizes = op.num_inputs() > 1 ? op.Elements(1) : ToShape(op.IntList("split"));
  if (seam.add_axis) sizes.assign(op.num_outputs(), 1);
  if (sizes.empty()) {
    const std::optional<Dim> share = Divide(total, op.num_outputs());
    op.Require(share.has_value(), "cannot split %s into %d equal parts", total.ToString(),
               op.num_outputs());
    sizes.assign(op.num_outputs(), share.value_or(0));
  }
  Dim sum;
  for (const Dim& size : sizes) sum = sum + size;
  op.Require(std::ssize(sizes) == op.num_outputs() && sum.bound() == total.bound(),
             "cannot split %s into %d parts of %s", total.ToString(), op.num_outputs(),
             ToString(sizes));
  return sizes;
}

Results InferSplit(const Op& op) {
  const Seam seam = SplitSeam(op);
  Results results;
  for (const Dim& size : SplitSizes(op, seam)) {
    Shape dims = With(op.dims(0), seam.axis, size);
    if (seam.add_axis) dims.erase(dims.begin() + seam.axis);
    results.emplace_back(TensorType{op.dtype(0), dims});
  }
  return results;
}

Values LowerSplit(Lowering& op) {
  const Seam seam = SplitSeam(op);
  const TensorType sizes{.dims = SplitSizes(op, seam)};
  const bool from_input = op.num_inputs() > 1 && !sizes.is_static();
  std::vector<ValueId> parts = op.EmitMany(
      "Split", {op.In(0), from_input ? op.Cast(op.In(1), DType::kInt64) : op.Sizes(sizes.dims)},
      op.num_outputs(), {{"axis", seam.axis}});
  if (seam.add_axis) {
    const ValueId axes = op.List({seam.axis});
    for (ValueId& part : parts) part = op.Emit("Squeeze", {part, axes});
  }
  return parts;
}

}  // namespace

std::vector<OpDef> ConcatOps() {
  std::vector<OpDef> ops;
  for (const std::string prefix : {"", "Depth"}) {
    ops.push_back({.name = prefix + "Concat",
                   .inputs = {1, kAny},
                   .outputs = {2, 2},
                   .infer = InferConcat,
                   .lower = LowerConcat,
                   .rows_independent = [](const Op& op) { return SeamOf(op, op.rank(0)).axis > 0; },
                   .expects = ExpectLikeSiblings,
                   .any_dtype = true,
                   .has_by_products = true});
    ops.push_back({.name = prefix + "Split",
                   .inputs = {1, 2},
                   .outputs = {1, kAny},
                   .infer = InferSplit,
                   .lower = LowerSplit,
                   .rows_independent = [](const Op& op) { return SplitSeam(op).axis > 0; },
                   .any_dtype = true});
  }
  return ops;
}

}  // namespace kerf::caffe2_ops
