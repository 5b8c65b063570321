#include "core/ops/families.h"

namespace kerf::ops {
namespace {

// Where Concat joins and Split cuts.
struct Seam {
  int64_t axis;
  bool add_axis;
};

// `rank` is that of the joined tensor when no axis is added.
Seam SeamOf(const Op& op, int64_t rank) {
  op.Require(!op.Has("axis") || !op.Has("order"), "has both 'axis' and 'order'");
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
  return {TensorType{op.dtype(0), joined}, {{DType::kInt32, {op.num_inputs()}}, sizes}};
}

void LowerConcat(Lowering& op) {
  const Seam seam = SeamOf(op, op.rank(0));
  std::vector<ValueId> parts = op.AllInputs();
  if (seam.add_axis) {
    const ValueId axes = op.List({seam.axis});
    for (ValueId& part : parts) part = op.Emit("Unsqueeze", {part, axes});
  }
  op.SetOutput(0, op.Emit("Concat", parts, {{"axis", seam.axis}}));
  op.SetOutput(1, op.Cast(op.Sizes(PartSizes(op, seam)), DType::kInt32));
}

}  // namespace

std::vector<OpDef> ConcatOps() {
  return {{.name = "Concat",
           .inputs = {1, kAny},
           .outputs = {2, 2},
           .infer = InferConcat,
           .lower = LowerConcat,
           .has_by_products = true}};
}

}  // namespace kerf::ops
