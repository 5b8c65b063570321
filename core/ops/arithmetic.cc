#include "core/ops/families.h"

namespace kerf::ops {
namespace {

Results InferSameShapes(const Op& op) {
  TensorType type = op.type(0);
  for (int i = 1; i < op.num_inputs(); ++i) {
    if (op.dtype(i) != type.dtype) op.Misfit(0, i, "their element types differ");
    type.dims = op.SameShape(type.dims, op.dims(i), 0, i);
  }
  return {type};
}

// ONNX's Sum takes no integers, and its Add is what backends fuse into a convolution.
void LowerSum(Lowering& op) {
  ValueId sum = op.In(0);
  for (int i = 1; i < op.num_inputs(); ++i) sum = op.Emit("Add", {sum, op.In(i)});
  op.SetOutput(0, sum);
}

}  // namespace

std::vector<OpDef> ArithmeticOps() {
  return {{.name = "Sum", .inputs = {1, kAny}, .infer = InferSameShapes, .lower = LowerSum}};
}

}  // namespace kerf::ops
