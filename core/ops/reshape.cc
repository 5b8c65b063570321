#include "core/ops/families.h"

namespace kerf::ops {
namespace {

Results InferFlatten(const Op& op) {
  const int64_t axis = op.Int("axis", 1);
  op.Require(axis >= 0 && axis <= op.rank(0), "axis %d is out of range for %d dimensions", axis,
             op.rank(0));
  return {TensorType{op.dtype(0), {SizeTo(op.dims(0), axis), SizeFrom(op.dims(0), axis)}}};
}

void LowerAsReshape(Lowering& op) { op.SetOutput(0, op.InAs(0, op.OutputType(0).dims)); }

}  // namespace

std::vector<OpDef> ReshapeOps() {
  return {{.name = "Flatten", .infer = InferFlatten, .lower = LowerAsReshape}};
}

}  // namespace kerf::ops
