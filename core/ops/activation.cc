#include "core/ops/families.h"

namespace kerf::ops {
namespace {

Results InferLikeFloatInput(const Op& op) {
  op.RequireFloat(0);
  return {op.type(0)};
}

// An op that ONNX has under the same name.
OpDef Direct(const std::string& name) {
  return {.name = name, .infer = InferLikeFloatInput, .lower = [name](Lowering& op) {
            op.SetOutput(0, op.Emit(name, {op.In(0)}));
          }};
}

}  // namespace

std::vector<OpDef> ActivationOps() { return {Direct("Relu"), Direct("Sigmoid")}; }

}  // namespace kerf::ops
