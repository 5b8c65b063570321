#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

int64_t AxisOf(const Op& op) {
  if (op.node().op == "Gather") return op.Axis(op.Int("axis", 0), op.rank(0));
  return op.Axis(op.node().op == "BatchGather" ? 1 : 0, op.rank(0));
}

// Caffe2 counts negative indices from the back by default only on axis 0 of a Gather.
bool WrapsIndices(const Op& op) {
  return op.node().op == "Gather" && op.Flag("wrap_indices", op.Int("axis", 0) == 0);
}

// With match_outer, each of the outer slices has indices of its own.
int64_t SharedAxes(const Op& op) {
  const int64_t shared = op.Flag("match_outer") ? AxisOf(op) : 0;
  op.RequireRank(1, shared, kMaxRank);
  return shared;
}

Results InferGather(const Op& op) {
  const Shape& data = op.dims(0);
  const int64_t axis = AxisOf(op);
  const int64_t shared = SharedAxes(op);
  op.SameShape(Range(data, 0, shared), Range(op.dims(1), 0, shared), 0, 1);
  const Shape picked = Range(op.dims(1), shared, op.rank(1));
  Result result(
      {op.dtype(0), Join(Join(Range(data, 0, axis), picked), Range(data, axis + 1, op.rank(0)))});
  if (op.rank(0) == 1 && op.value(0).elements && op.value(1).elements) {
    Shape& elements = result.elements.emplace();
    for (const int64_t index : op.FixedElements(1)) {
      elements.push_back(op.Elements(0)[op.Axis(index, data[0].bound())]);
    }
  }
  return {result};
}

Values LowerGather(Lowering& op) {
  op.RequireIndices(1);
  const ValueId indices = WrapsIndices(op) ? op.Cast(op.In(1), DType::kInt64) : op.StrictIndices(1);
  const int64_t shared = SharedAxes(op);
  if (shared == 0) return op.Gather(op.In(0), AxisOf(op), indices);
  return op.Emit("GatherND", {op.In(0), op.Emit("Unsqueeze", {indices, op.List({-1})})},
                 {{"batch_dims", shared}});
}

// Padding is zeros, which are valid indices unless some op computes with them first.
bool GathersWithinRows(const Op& op) {
  const bool from_fixed_axis = op.dims(0)[AxisOf(op)].is_constant();
  return from_fixed_axis && (op.type(1).is_static() || op.value(1).role == Value::Role::kInput);
}

}  // namespace

std::vector<OpDef> GatherOps() {
  std::vector<OpDef> ops;
  for (const char* name : {"Gather", "BatchGather", "BatchPermutation"}) {
    ops.push_back({.name = name,
                   .inputs = {2, 2},
                   .infer = InferGather,
                   .lower = LowerGather,
                   .rows_independent = GathersWithinRows,
                   .any_dtype = true});
  }
  // These must work in place, on a blob of the host's.
  ops.push_back({.name = "ScatterAssign", .inputs = {3, 3}, .infer = LikeInput});
  ops.push_back({.name = "ScatterWeightedSum", .inputs = {5, kAny}, .infer = LikeInput});
  return ops;
}

}  // namespace kerf::caffe2_ops
