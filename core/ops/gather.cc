#include "core/base/limits.h"
#include "core/ops/families.h"

namespace kerf::ops {
namespace {

Results InferBatchGather(const Op& op) {
  op.RequireRank(0, 2, kMaxRank);
  op.RequireIndices(1);
  op.Require(!op.Flag("match_outer"), "match_outer is not supported");
  const Shape& data = op.dims(0);
  return {TensorType{op.dtype(0), Join(Join({data[0]}, op.dims(1)), Range(data, 2, op.rank(0)))}};
}

// ONNX counts a negative index from the back, where Caffe2 refuses it; so push it out of range.
ValueId StrictIndices(Lowering& op, int input) {
  const ValueId indices = op.Cast(op.In(input), DType::kInt64);
  const ValueId negative = op.Emit("Less", {indices, op.Index(0)});
  return op.Emit("Where", {negative, op.Index(kUnbounded), indices});
}

void LowerBatchGather(Lowering& op) {
  op.SetOutput(0, op.Emit("Gather", {op.In(0), StrictIndices(op, 1)}, {{"axis", 1}}));
}

}  // namespace

std::vector<OpDef> GatherOps() {
  return {{.name = "BatchGather",
           .inputs = {2, 2},
           .infer = InferBatchGather,
           .lower = LowerBatchGather}};
}

}  // namespace kerf::ops
