#include "core/caffe2/ops/segments.h"

namespace kerf::caffe2_ops {
namespace {

ValueId CumulativeSum(Lowering& op, int lengths, bool exclusive) {
  return op.Emit("CumSum", {op.Cast(op.In(lengths), DType::kInt64), op.Index(0)},
                 {{"exclusive", exclusive ? 1 : 0}});
}

}  // namespace

// Counts the segments that end at each element, and sums those counts up.
ValueId SegmentIds(Lowering& op, int lengths, ValueId count) {
  const ValueId ends = CumulativeSum(op, lengths, /*exclusive=*/false);
  const ValueId zeros = op.Emit("ConstantOfShape", {op.Add(count, op.List({1}))},
                                {{"value", Tensor::Of<int64_t>(DType::kInt64, {1}, {0})}});
  const ValueId ones = op.Filled(op.dims(lengths), Tensor::Of<int64_t>(DType::kInt64, {}, {1}));
  const ValueId ending = op.Emit("ScatterElements", {zeros, ends, ones}, {{"reduction", "add"}});
  return op.Emit("Slice", {op.Emit("CumSum", {ending, op.Index(0)}), op.List({0}), count});
}

ValueId SegmentStarts(Lowering& op, int lengths) {
  return CumulativeSum(op, lengths, /*exclusive=*/true);
}

ValueId PositionsInSegments(Lowering& op, int lengths, ValueId count) {
  const ValueId all = op.Counting(count);
  const ValueId starts = SegmentStarts(op, lengths);
  return op.Sub(all, op.Gather(starts, 0, SegmentIds(op, lengths, count)));
}

// Not ScatterND, which ONNX Runtime runs on several threads even when indices repeat.
ValueId ScatterRows(Lowering& op, ValueId target, ValueId at, ValueId rows,
                    const std::string& reduction) {
  const ValueId indices =
      op.Emit("Expand", {op.Emit("Unsqueeze", {at, op.List({1})}), op.Emit("Shape", {rows})});
  return op.Emit("ScatterElements", {target, indices, rows}, {{"reduction", reduction}});
}

Expectation ExpectList(int input, DType dtype) {
  return {input, DimKind::kSeq, {dtype}, /*overrides_hint=*/true};
}

Expectation ExpectValues(int input) {
  return {.input = input, .rows = DimKind::kSeq, .overrides_hint = true, .assume = false};
}

Expectation ExpectLengths(int input) {
  return {input, DimKind::kBatch, {DType::kInt32}, /*overrides_hint=*/true};
}

}  // namespace kerf::caffe2_ops
