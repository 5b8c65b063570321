#include "base/limits.h"
#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/window.h"

namespace kerf::caffe2_ops {
namespace {

// For an op whose further inputs hold one number for each channel.
Results InferPerChannel(const Op& op) {
  op.RequireRank(0, 2, kMaxRank);
  const Dim& channels = op.ChannelsLast() ? op.dims(0).back() : op.dims(0)[1];
  for (int i = 1; i < std::min(op.num_inputs(), 5); ++i) {
    op.Same(channels, Product(op.dims(i)), 0, i);
  }
  return {op.type(0)};
}

ValueId ScaleAndShift(Lowering& op, ValueId x) {
  const ValueId scaled = op.Mul(x, op.PerChannel(1, op.rank(0)));
  return op.Add(scaled, op.PerChannel(2, op.rank(0)));
}

Results InferSpatialBN(const Op& op) {
  op.Require(op.Flag("is_test") && op.num_outputs() == 1,
             "is in training mode; set is_test=1 and keep only the first output");
  return InferPerChannel(op);
}

Values LowerSpatialBN(Lowering& op) {
  std::vector<ValueId> inputs{op.ToChannelsFirst(op.In(0), op.rank(0))};
  for (int i = 1; i < 5; ++i) inputs.push_back(op.InAs(i, {Product(op.dims(i))}));
  const ValueId result =
      op.Emit("BatchNormalization", inputs, {{"epsilon", op.Float("epsilon", 1e-5F)}});
  return op.FromChannelsFirst(result, op.rank(0));
}

Values LowerPlanarYUV(Lowering& op) {
  const ValueId centred = op.Sub(op.In(0), op.PerChannel(1, op.rank(0)));
  return op.Div(centred, op.PerChannel(2, op.rank(0)));
}

struct Standardized {
  ValueId result;
  ValueId mean;
  ValueId deviation;
};

// Gives each row of `rows`, a matrix, a mean of 0 and a deviation of 1.
Standardized Standardize(Lowering& op, ValueId rows) {
  const ValueId mean = op.Reduce("Mean", rows, {1}, /*keep_dims=*/true);
  const ValueId centred = op.Sub(rows, mean);
  const ValueId variance = op.Reduce("Mean", op.Mul(centred, centred), {1}, /*keep_dims=*/true);
  const ValueId deviation =
      op.Emit("Sqrt", {op.Add(variance, op.Scalar(op.Float("epsilon", 1e-5F)))});
  return {op.Div(centred, deviation), mean, deviation};
}

// InstanceNorm is GroupNorm with a group for each channel.
int64_t Groups(const Op& op) {
  const int64_t channels = op.Fixed(Image::Of(op).channels);
  const int64_t groups = op.node().op == "GroupNorm" ? op.Int("group", 32) : channels;
  op.Require(groups > 0 && channels % groups == 0, "cannot divide %d channels into %d groups",
             channels, groups);
  return groups;
}

Results InferGroupNorm(const Op& op) {
  const TensorType moments{op.dtype(0), {Image::Of(op).batch, Groups(op)}};
  return {InferPerChannel(op)[0], moments, moments};
}

Values LowerGroupNorm(Lowering& op) {
  const Image image = Image::Of(op);
  const int64_t groups = Groups(op);
  const Shape rows = {image.batch * groups,
                      Product(image.extent) * (op.Fixed(image.channels) / groups)};
  const auto [result, mean, deviation] =
      Standardize(op, op.Reshape(op.ToChannelsFirst(op.In(0), op.rank(0)), rows));
  const ValueId restored = op.Reshape(result, Join({image.batch, image.channels}, image.extent));
  return {ScaleAndShift(op, op.FromChannelsFirst(restored, op.rank(0))),
          op.Reshape(mean, {image.batch, groups}),
          op.Reshape(op.Emit("Reciprocal", {deviation}), {image.batch, groups})};
}

// Softmax, LayerNorm and RMSNorm work on all the dimensions from this axis on.
int64_t FirstAxis(const Op& op) { return op.Axis(op.Int("axis", 1), op.rank(0)); }
Shape Outer(const Op& op) { return Range(op.dims(0), 0, FirstAxis(op)); }
Shape Inner(const Op& op) { return Range(op.dims(0), FirstAxis(op), op.rank(0)); }
bool SparesRows(const Op& op) { return FirstAxis(op) > 0; }

void CheckAffine(const Op& op) {
  for (const int i : {1, 2}) op.Same(Product(Inner(op)), Product(op.dims(i)), 0, i);
}

Results InferLayerNorm(const Op& op) {
  if (op.Flag("elementwise_affine")) CheckAffine(op);
  const TensorType moments{op.dtype(0), Join(Outer(op), {1})};
  return {op.type(0), moments, moments};
}

Values LowerLayerNorm(Lowering& op) {
  const Shape inner = Inner(op);
  std::vector<ValueId> inputs = {op.In(0)};
  if (op.Flag("elementwise_affine")) {
    inputs.insert(inputs.end(), {op.InAs(1, inner), op.InAs(2, inner)});
  } else {
    inputs.push_back(op.Filled(inner, Tensor::Of<float>(DType::kFloat32, {}, {1})));
  }
  const Standardized moments = Standardize(op, op.InAs(0, {Product(Outer(op)), Product(inner)}));
  return {op.Emit("LayerNormalization", inputs,
                  {{"axis", FirstAxis(op)}, {"epsilon", op.Float("epsilon", 1e-5F)}}),
          op.Reshape(moments.mean, op.OutputDims(1)),
          op.Reshape(moments.deviation, op.OutputDims(2))};
}

Results InferRMSNorm(const Op& op) {
  CheckAffine(op);
  return {op.type(0), TensorType{op.dtype(0), Outer(op)}};
}

Values LowerRMSNorm(Lowering& op) {
  const ValueId x = op.In(0);
  const ValueId mean = op.Reduce("Mean", op.Mul(x, x), Iota(FirstAxis(op), op.rank(0)), true);
  const ValueId inverse =
      op.Emit("Reciprocal", {op.Emit("Sqrt", {op.Add(mean, op.Scalar(op.Float("eps", 0)))})});
  const ValueId scaled = op.Emit("Mul", {op.Mul(x, inverse), op.InAs(1, Inner(op))});
  return {op.Add(scaled, op.InAs(2, Inner(op))), op.Reshape(inverse, Outer(op))};
}

Results InferSoftmax(const Op& op) {
  FirstAxis(op);
  return {op.type(0)};
}

Values LowerSoftmax(Lowering& op) {
  const Shape rows = Join(Outer(op), {Product(Inner(op))});
  const ValueId result = op.Emit("Softmax", {op.InAs(0, rows)}, {{"axis", FirstAxis(op)}});
  return rows == op.dims(0) ? result : op.Reshape(result, op.dims(0));
}

Results InferLRN(const Op& op) {
  op.RequireRank(0, 4, 4);
  const int64_t size = op.Int("size", 0);
  op.Require(size > 0 && size % 2 == 1, "its size is not odd and positive");
  return {op.type(0), op.type(0)};
}

// The second output is what the first is divided by, before beta. ONNX Runtime's own LRN and Pow
// work on one element at a time, and are several times slower than Caffe2's.
Values LowerLRN(Lowering& op) {
  constexpr int64_t kLargestSize = 127;
  const int64_t size = op.Int("size", 0);
  op.Require(size <= kLargestSize, "its size is over %d", kLargestSize);
  const int64_t axis = op.ChannelsLast() ? 3 : 1;
  Ints pads(8, 0);
  pads[axis] = pads[axis + 4] = size / 2;
  const ValueId squares = op.Emit("Pad", {op.Mul(op.In(0), op.In(0)), op.List(pads)});
  std::vector<ValueId> shifted(size);
  for (int64_t i = 0; i < size; ++i) shifted[i] = op.Slice(squares, axis, i, op.dims(0)[axis] + i);

  const float alpha = op.Float("alpha", 0) / static_cast<float>(size);
  const float bias = op.Float("bias", 1);
  const ValueId scale = op.Add(op.Mul(op.Emit("Sum", shifted), op.Scalar(alpha)), op.Scalar(bias));
  const ValueId exponent = op.Scalar(-op.Float("beta", 0));
  const ValueId factor = alpha >= 0 && bias > 0
                             ? op.Emit("Exp", {op.Mul(op.Emit("Log", {scale}), exponent)})
                             : op.Emit("Pow", {scale, exponent});
  return {op.Mul(op.In(0), factor), scale};
}

int64_t NormAxis(const Op& op) { return op.Axis(op.Int("axis", -1), op.rank(0)); }

// Divides by the norm, or by `least` if that is more.
OpDef ByNorm(const std::string& name, const std::string& norm, float least) {
  return {.name = name,
          .infer = LikeInput,
          .lower =
              [norm, least](Lowering& op) {
                const ValueId length = op.Reduce(norm, op.In(0), {NormAxis(op)}, true);
                return op.Emit("Div", {op.In(0), op.Emit("Max", {length, op.Scalar(least)})});
              },
          .rows_independent = [](const Op& op) { return NormAxis(op) > 0; }};
}

}  // namespace

std::vector<OpDef> NormalizationOps() {
  std::vector<OpDef> ops = {
      {.name = "SpatialBN",
       .inputs = {5, 7},
       .outputs = {1, 5},
       .infer = InferSpatialBN,
       .lower = LowerSpatialBN,
       .rows_independent = Always,
       .limits = "training mode"},
      {.name = "AffineChannel",
       .inputs = {3, 3},
       .infer = InferPerChannel,
       .lower = [](Lowering& op) { return ScaleAndShift(op, op.In(0)); },
       .rows_independent = Always},
      {.name = "NormalizePlanarYUV",
       .inputs = {3, 3},
       .infer = InferPerChannel,
       .lower = LowerPlanarYUV,
       .rows_independent = Always},
      {.name = "LayerNorm",
       .inputs = {1, 3},
       .outputs = {3, 3},
       .infer = InferLayerNorm,
       .lower = LowerLayerNorm,
       .rows_independent = SparesRows,
       .has_by_products = true},
      {.name = "RMSNorm",
       .inputs = {3, 3},
       .outputs = {2, 2},
       .infer = InferRMSNorm,
       .lower = LowerRMSNorm,
       .rows_independent = SparesRows,
       .has_by_products = true},
      {.name = "Softmax",
       .infer = InferSoftmax,
       .lower = LowerSoftmax,
       .rows_independent = SparesRows},
      {.name = "LRN",
       .outputs = {1, 2},
       .infer = InferLRN,
       .lower = LowerLRN,
       .rows_independent = Always,
       .has_by_products = true,
       .limits = "a size over 127"},
      ByNorm("Normalize", "L2", 1e-12F),
      ByNorm("NormalizeL1", "L1", std::numeric_limits<float>::min()),
  };
  for (const char* name : {"GroupNorm", "InstanceNorm"}) {
    ops.push_back({.name = name,
                   .inputs = {3, 3},
                   .outputs = {1, 3},
                   .infer = InferGroupNorm,
                   .lower = LowerGroupNorm,
                   .rows_independent = Always,
                   .has_by_products = true});
  }
  return ops;
}

}  // namespace kerf::caffe2_ops
