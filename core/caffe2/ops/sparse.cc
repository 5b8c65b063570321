#include "base/limits.h"
#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/segments.h"

namespace kerf::caffe2_ops {
namespace {

// An op that gives an int32 for each element of the segments that its input describes.
OpDef PerElement(const std::string& name, ValueId (*compute)(Lowering&, int, ValueId),
                 std::optional<Segments> segments = std::nullopt) {
  return {.name = name,
          .infer = [](const Op& op) -> Results {
            op.RequireRank(0, 1, 1);
            return {TensorType{DType::kInt32, {op.SeqLength()}}};
          },
          .lower =
              [compute](Lowering& op) {
                const ValueId count = op.Reduce("Sum", op.Cast(op.In(0), DType::kInt64), {0}, true);
                return op.Cast(compute(op, 0, count), DType::kInt32);
              },
          .segments = std::move(segments),
          .expects = [](const Op& /*op*/) { return std::vector{ExpectLengths(0)}; },
          .any_dtype = true,
          .offload = Offload::kOnRequest,
          .needs_max_seq = true};
}

Results InferLengthsToRanges(const Op& op) {
  op.RequireRank(0, 1, 1);
  return {TensorType{DType::kInt32, Join(op.dims(0), {2})}};
}

Values LowerLengthsToRanges(Lowering& op) {
  const Shape column = Join(op.dims(0), {1});
  const ValueId starts = op.Reshape(op.Cast(SegmentStarts(op, 0), DType::kInt32), column);
  return op.Emit("Concat", {starts, op.InAs(0, column)}, {{"axis", 1}});
}

Results InferGatherRanges(const Op& op) {
  op.RequireRank(1, 3, 3);
  return {TensorType{op.dtype(0), {op.SeqLength()}}, TensorType{DType::kInt32, {op.dims(1)[0]}}};
}

// An element is as far from its range's start as it is from that range's place in the result.
Values LowerGatherRanges(Lowering& op) {
  op.RequireRank(0, 1, 1);
  op.RequireIndices(1);
  op.Require(op.dims(1)[2] == 2, "%s has no pairs of a start and a length", op.Show(1));
  const ValueId ranges = op.Cast(op.In(1), DType::kInt64);
  const ValueId by_row = op.Gather(ranges, 2, op.Index(1));
  const ValueId lengths = op.Emit("Reshape", {by_row, op.List({-1})});
  const ValueId starts = op.Emit("Reshape", {op.Gather(ranges, 2, op.Index(0)), op.List({-1})});
  const ValueId count = op.Reduce("Sum", lengths, {0}, /*keep_dims=*/true);
  const ValueId shifts =
      op.Sub(starts, op.Emit("CumSum", {lengths, op.Index(0)}, {{"exclusive", 1}}));
  const ValueId range_of = SegmentIdsOf(op, lengths, op.Emit("Shape", {lengths}), count);
  const ValueId sources = op.Add(op.Counting(count), op.Gather(shifts, 0, range_of));
  return {op.Gather(op.In(0), 0, op.Strict(sources)),
          op.Cast(op.Reduce("Sum", by_row, {1}, /*keep_dims=*/false), DType::kInt32)};
}

// The values of a sparse tensor, as a matrix with a row for each index.
ValueId ValueRows(Lowering& op, int input) {
  op.RequireFloat(input);
  return op.InAs(input, {op.dims(input)[0], SizeFrom(op.dims(input), 1)});
}

Results InferSparseToDense(const Op& op) {
  for (int i = 0; i < op.num_inputs(); ++i) op.RequireRank(i, 1, i == 0 ? 1 : kMaxRank);
  const int64_t given = op.Int("output_first_dim", 0);
  op.Require(given > 0 || op.num_inputs() > 2, "its shape depends on its largest index");
  return {TensorType{op.dtype(1), With(op.dims(1), 0, given > 0 ? Dim(given) : op.dims(2)[0])}};
}

Values LowerSparseToDense(Lowering& op) {
  const Shape& dims = op.OutputDims();
  const ValueId zeros = op.Zeros({dims[0], SizeFrom(dims, 1)});
  const ValueId at = op.StrictIndices(0);
  return op.Reshape(ScatterRows(op, zeros, at, ValueRows(op, 1), "add"), dims);
}

Results InferBatchSparseToDense(const Op& op) {
  for (int i = 0; i < 3; ++i) op.RequireRank(i, 1, 1);
  if (op.num_inputs() > 3) op.RequireRank(3, 2, 2);
  const Dim width = op.num_inputs() > 3 ? op.dims(3)[1] : Dim(op.Int("dense_last_dim", -1));
  return {TensorType{op.dtype(2), {op.dims(0)[0], width}}};
}

// Writes the list's values into `defaults`, one row of `columns` slots for each segment.
ValueId ScatterIntoSlots(Lowering& op, ValueId defaults, ValueId segments, int64_t columns,
                         ValueId column_of_value, ValueId values) {
  const ValueId slots = op.Add(op.Mul(segments, op.Index(columns)), column_of_value);
  return ScatterRows(op, defaults, slots, values, "none");
}

Values LowerBatchSparseToDense(Lowering& op) {
  const Shape& dims = op.OutputDims();
  const int64_t columns = op.Fixed(dims[1]);
  const ValueId defaults = op.Filled(
      {Product(dims), 1}, Tensor::Of<float>(DType::kFloat32, {}, {op.Float("default_value", 0)}));
  // Looking each index up refuses one that would spill into the next row.
  const ValueId all_columns = op.Counting(op.List({columns}));
  const ValueId checked = op.Gather(all_columns, 0, op.StrictIndices(1));
  const ValueId segments = SegmentIds(op, 0, op.Sizes(op.dims(1)));
  return op.Reshape(ScatterIntoSlots(op, defaults, segments, columns, checked, ValueRows(op, 2)),
                    dims);
}

Results InferSparseToDenseMask(const Op& op) {
  op.RequireRank(0, 1, 1);
  op.RequireRank(1, 1, kMaxRank);
  Shape outer = {std::ssize(op.IntList("mask"))};
  if (op.num_inputs() > 3) {
    op.RequireRank(3, 1, 1);
    outer = Join(op.dims(3), outer);
  }
  return {TensorType{op.dtype(1), Join(outer, op.dims(2))}, TensorType{DType::kBool, outer}};
}

// Values whose id is not in the mask go to a spare column, which is then cut off.
Values LowerSparseToDenseMask(Lowering& op) {
  op.Require(op.num_outputs() == 1, "returns a presence mask");
  const Ints mask = op.IntList("mask");
  const auto spare = std::ssize(mask);
  const bool batched = op.num_inputs() > 3;
  const Dim rows = batched ? op.dims(3)[0] : 1;
  const Dim width = Product(op.dims(2));
  const ValueId ids = op.Emit("Unsqueeze", {op.Cast(op.In(0), DType::kInt64), op.List({1})});
  const ValueId matches = op.Cast(op.Emit("Equal", {ids, op.List(mask)}), DType::kInt64);
  const Ints distances = Iota(-spare, 0);  // Of each column from the spare one.
  const ValueId distance = op.Reduce("Sum", op.Mul(matches, op.List(distances)), {1}, false);
  const ValueId column = op.Add(distance, op.Index(spare));
  const ValueId defaults =
      op.Emit("Expand", {op.InAs(2, {1, width}), op.Sizes({rows * (spare + 1), width})});
  const ValueId segments = batched ? SegmentIds(op, 3, op.Sizes(op.dims(0))) : op.Index(0);
  const ValueId slots =
      ScatterIntoSlots(op, defaults, segments, spare + 1, column, ValueRows(op, 1));
  const ValueId kept = op.Slice(op.Reshape(slots, {rows, spare + 1, width}), 1, 0, spare);
  return op.Reshape(kept, op.OutputDims());
}

std::vector<Expectation> ExpectIdsAndValues(const Op& op) {
  std::vector<Expectation> expected = {ExpectValues(0), ExpectValues(1)};
  if (op.num_inputs() > 3) expected.push_back(ExpectLengths(3));
  return expected;
}

}  // namespace

std::vector<OpDef> SparseOps() {
  return {
      PerElement("LengthsRangeFill", PositionsInSegments, Segments()),
      PerElement("LengthsToSegmentIds", SegmentIds),
      {.name = "LengthsToRanges",
       .infer = InferLengthsToRanges,
       .lower = LowerLengthsToRanges,
       .any_dtype = true,
       .offload = Offload::kOnRequest},
      {.name = "GatherRanges",
       .inputs = {2, 2},
       .outputs = {2, 2},
       .infer = InferGatherRanges,
       .lower = LowerGatherRanges,
       .expects = [](const Op& /*op*/) { return std::vector{ExpectValues(0)}; },
       .any_dtype = true,
       .offload = Offload::kWithOthers,
       .needs_max_seq = true},
      {.name = "SparseToDense",
       .inputs = {2, 3},
       .infer = InferSparseToDense,
       .lower = LowerSparseToDense,
       .expects = ExpectIdsAndValues,
       .any_dtype = true,
       .offload = Offload::kOnRequest,
       .limits = "a size that only the largest index gives"},
      {.name = "BatchSparseToDense",
       .inputs = {3, 4},
       .infer = InferBatchSparseToDense,
       .lower = LowerBatchSparseToDense,
       .expects =
           [](const Op& /*op*/) {
             return std::vector{ExpectLengths(0), ExpectList(1, DType::kInt64),
                                ExpectList(2, DType::kFloat32)};
           },
       .any_dtype = true,
       .offload = Offload::kOnRequest},
      {.name = "SparseToDenseMask",
       .inputs = {3, 4},
       .outputs = {1, 2},
       .infer = InferSparseToDenseMask,
       .lower = LowerSparseToDenseMask,
       .expects = ExpectIdsAndValues,
       .any_dtype = true,
       .offload = Offload::kOnRequest,
       .limits = "a presence mask"},
  };
}

}  // namespace kerf::caffe2_ops
