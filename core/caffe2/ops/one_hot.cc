#include "base/limits.h"
#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/segments.h"

namespace kerf::caffe2_ops {
namespace {

// The number of classes, which an input of one element holds.
int64_t ClassesOf(const Op& op, int input) {
  const Ints elements = op.FixedElements(input);
  op.Require(elements.size() == 1 && elements[0] > 0, "%s is not one positive size",
             op.Show(input));
  return elements[0];
}

ValueId OnesLike(Lowering& op, ValueId value) {
  return op.Filled(op.Emit("Shape", {value}), Tensor::Of<float>(DType::kFloat32, {}, {1}));
}

// The output, with a 1 in each row at the columns that the same row of `columns` has. One that is
// out of range fails the run, where Caffe2 writes past its output.
ValueId Marked(Lowering& op, ValueId columns) {
  return op.Emit("ScatterElements", {op.Zeros(op.OutputDims()), columns, OnesLike(op, columns)},
                 {{"axis", 1}});
}

Results InferOneHot(const Op& op) {
  op.RequireRank(0, 1, 1);
  return {TensorType{DType::kFloat32, {op.dims(0)[0], ClassesOf(op, 1)}}};
}

Values LowerOneHot(Lowering& op) {
  return Marked(op, op.Emit("Unsqueeze", {op.StrictIndices(0), op.List({1})}));
}

Results InferSegmentOneHot(const Op& op) {
  for (const int input : {0, 1}) op.RequireRank(input, 1, 1);
  return {TensorType{DType::kFloat32, {op.dims(0)[0], ClassesOf(op, 2)}}};
}

// Caffe2 ignores the indices after the last segment. They go to a spare row, which is cut off.
Values LowerSegmentOneHot(Lowering& op) {
  const Shape& dims = op.OutputDims();
  const ValueId segments = SegmentIds(op, 0, op.Length(1));
  const ValueId is_extra = op.Emit("Equal", {segments, op.Length(0)});
  const ValueId wanted = op.Emit("Where", {is_extra, op.Index(0), op.StrictIndices(1)});
  // Looking each index up refuses one that would spill into the next row.
  const ValueId columns = op.Gather(op.Counting(op.Sizes({dims[1]})), 0, wanted);
  const ValueId slots = op.Add(op.Mul(segments, op.Sizes({dims[1]})), columns);
  const ValueId zeros = op.Zeros({(dims[0] + 1) * dims[1]});
  const ValueId marked = op.Emit("ScatterElements", {zeros, slots, OnesLike(op, slots)});
  return op.Reshape(op.Slice(marked, 0, 0, Product(dims)), dims);
}

// For an op whose first input has features, and whose others have a list for each feature: their
// lengths, and then their elements. Returns how many of those there are.
int64_t CheckFeatureLists(const Op& op) {
  op.RequireRank(0, 1, kMaxRank);
  op.RequireRank(1, 1, 1);
  op.Same(SizeFrom(op.dims(0), 1), op.Fixed(op.dims(1)[0]), 0, 1);
  op.Require(op.dtype(2) == op.dtype(0), "%s and %s differ in type", op.Show(0), op.Show(2));
  return op.Fixed(Product(op.dims(2)));
}

// Each list's elements beside the feature that it is for.
struct FeatureLists {
  explicit FeatureLists(Lowering& op)
      : elements(op.InAs(2, {Product(op.dims(2))})),
        feature_of(SegmentIds(op, 1, op.Sizes({Product(op.dims(2))}))),
        features(op.Gather(op.InAs(0, {op.dims(0)[0], op.dims(1)[0]}), 1, feature_of)) {}

  ValueId elements;
  ValueId feature_of;
  ValueId features;
};

Results InferBatchOneHot(const Op& op) {
  const int64_t values = CheckFeatureLists(op);
  return {TensorType{op.dtype(0), {op.dims(0)[0], values}}};
}

Values LowerBatchOneHot(Lowering& op) {
  op.RequireIndices(0);
  const FeatureLists lists(op);
  return op.Cast(op.Emit("Equal", {lists.features, lists.elements}), op.dtype(0));
}

Results InferBatchBucketOneHot(const Op& op) {
  const int64_t boundaries = CheckFeatureLists(op);
  return {TensorType{DType::kFloat32, {op.dims(0)[0], op.dims(1)[0] + boundaries}}};
}

// The bucket is midway between the number of boundaries below the value and that of those which are
// not above it. They differ for repeated boundaries, and for NaN.
Values LowerBatchBucketOneHot(Lowering& op) {
  const FeatureLists lists(op);
  const auto counted = [&](ValueId test) { return op.Cast(test, DType::kInt64); };
  const ValueId below = op.Emit("Less", {lists.elements, lists.features});
  const ValueId not_above = op.Emit("Not", {op.Emit("Less", {lists.features, lists.elements})});
  const ValueId votes = op.Add(counted(below), counted(not_above));
  const ValueId zeros = op.Zeros({op.dims(0)[0], op.dims(1)[0]}, DType::kInt64);
  const ValueId places = op.Emit("Expand", {lists.feature_of, op.Emit("Shape", {votes})});
  const ValueId sums =
      op.Emit("ScatterElements", {zeros, places, votes}, {{"axis", 1}, {"reduction", "add"}});
  const ValueId first_columns = op.Add(SegmentStarts(op, 1), op.Counting(op.Length(1)));
  return Marked(op, op.Add(op.Div(sums, op.Index(2)), first_columns));
}

}  // namespace

std::vector<OpDef> OneHotOps() {
  const auto define = [](const char* name, int inputs, ShapeRule infer, LoweringRule lower) {
    return OpDef{.name = name,
                 .inputs = {inputs, inputs},
                 .infer = std::move(infer),
                 .lower = std::move(lower),
                 .any_dtype = true,
                 .offload = Offload::kWithOthers};
  };
  OpDef by_index = define("OneHot", 2, InferOneHot, LowerOneHot);
  // Padding is zeros, which are valid indices unless some op computes with them first.
  by_index.rows_independent = [](const Op& op) { return op.value(0).role == Value::Role::kInput; };
  OpDef by_segment = define("SegmentOneHot", 3, InferSegmentOneHot, LowerSegmentOneHot);
  by_segment.expects = [](const Op& /*op*/) {
    return std::vector{ExpectLengths(0), ExpectList(1, DType::kInt64)};
  };
  by_index.limits = by_segment.limits = "a size that is not known before the run";
  OpDef by_value = define("BatchOneHot", 3, InferBatchOneHot, LowerBatchOneHot);
  OpDef by_bucket = define("BatchBucketOneHot", 3, InferBatchBucketOneHot, LowerBatchBucketOneHot);
  by_bucket.any_dtype = false;
  by_value.rows_independent = by_bucket.rows_independent = Always;
  return {by_index, by_segment, by_value, by_bucket};
}

}  // namespace kerf::caffe2_ops
