#include "core/base/limits.h"
#include "core/ops/families.h"

namespace kerf::ops {
namespace {

Results InferSpatialBN(const Op& op) {
  op.Require(op.Flag("is_test") && op.num_outputs() == 1,
             "is in training mode; set is_test=1 and keep only the first output");
  op.RequireRank(0, 2, kMaxRank);
  const Dim& channels = op.ChannelsLast() ? op.dims(0).back() : op.dims(0)[1];
  for (int i = 0; i < 5; ++i) op.RequireFloat(i);
  for (int i = 1; i < 5; ++i) op.Same(channels, Product(op.dims(i)), 0, i);
  return {op.type(0)};
}

void LowerSpatialBN(Lowering& op) {
  std::vector<ValueId> inputs{op.ToChannelsFirst(op.In(0), op.rank(0))};
  for (int i = 1; i < 5; ++i) inputs.push_back(op.InAs(i, {Product(op.dims(i))}));
  const ValueId result =
      op.Emit("BatchNormalization", inputs, {{"epsilon", op.Float("epsilon", 1e-5F)}});
  op.SetOutput(0, op.FromChannelsFirst(result, op.rank(0)));
}

int64_t SoftmaxAxis(const Op& op) { return op.Axis(op.Int("axis", 1), op.rank(0)); }

Results InferSoftmax(const Op& op) {
  op.RequireFloat(0);
  SoftmaxAxis(op);
  return {op.type(0)};
}

// Caffe2 normalizes over all the dimensions from the axis on; ONNX over one.
void LowerSoftmax(Lowering& op) {
  const Shape& dims = op.dims(0);
  const int64_t axis = SoftmaxAxis(op);
  const Shape rows = Join(Range(dims, 0, axis), {SizeFrom(dims, axis)});
  const ValueId result = op.Emit("Softmax", {op.InAs(0, rows)}, {{"axis", axis}});
  op.SetOutput(0, rows == dims ? result : op.Reshape(result, dims));
}

}  // namespace

std::vector<OpDef> NormalizationOps() {
  return {
      {.name = "SpatialBN",
       .inputs = {5, 7},
       .outputs = {1, 5},
       .infer = InferSpatialBN,
       .lower = LowerSpatialBN},
      {.name = "Softmax", .infer = InferSoftmax, .lower = LowerSoftmax},
  };
}

}  // namespace kerf::ops
