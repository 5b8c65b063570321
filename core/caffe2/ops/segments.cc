#include "core/caffe2/ops/segments.h"

namespace kerf::caffe2_ops {

ValueId SegmentIds(Lowering& op, int lengths, ValueId count) {
  op.RequireRank(lengths, 1, 1);
  op.RequireIndices(lengths);
  const ValueId wide = op.Cast(op.In(lengths), DType::kInt64);
  return SegmentIdsOf(op, wide, op.Length(lengths), count);
}

// Counts the segments that end at each element, and sums those counts up.
ValueId SegmentIdsOf(Lowering& op, ValueId lengths, ValueId segments, ValueId count) {
  const ValueId ends = op.Emit("CumSum", {lengths, op.Index(0)}, {{"exclusive", 0}});
  const ValueId zeros =
      op.Filled(op.Add(count, op.List({1})), Tensor::Of<int64_t>(DType::kInt64, {}, {0}));
  const ValueId ones = op.Filled(segments, Tensor::Of<int64_t>(DType::kInt64, {}, {1}));
  const ValueId ending = op.Emit("ScatterElements", {zeros, ends, ones}, {{"reduction", "add"}});
  return op.Emit("Slice", {op.Emit("CumSum", {ending, op.Index(0)}), op.List({0}), count});
}

ValueId SegmentStarts(Lowering& op, int lengths) {
  return op.Emit("CumSum", {op.Cast(op.In(lengths), DType::kInt64), op.Index(0)},
                 {{"exclusive", 1}});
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
