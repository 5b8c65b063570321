#include <algorithm>

#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/window.h"

namespace kerf::caffe2_ops {
namespace {

// Far more than any image has, and few enough to list.
constexpr int64_t kMaxSide = 1 << 20;

int64_t FirstSpatialAxis(const Op& op) { return op.ChannelsLast() ? 1 : 2; }

std::vector<float> Scales(const Op& op) {
  std::vector<float> scales = {op.Float("height_scale", 1), op.Float("width_scale", 1)};
  if (op.node().op == "ResizeNearest3D")
    scales.insert(scales.begin(), op.Float("temporal_scale", 1));
  op.RequireRank(0, std::ssize(scales) + 2, std::ssize(scales) + 2);
  return scales;
}

Results InferResize(const Op& op) {
  op.Require(op.num_inputs() == 1, "its shape depends on the values of its scales");
  const std::vector<float> scales = Scales(op);
  Image image = Image::Of(op);
  for (size_t i = 0; i < scales.size(); ++i) {
    const float size = static_cast<float>(op.Fixed(image.extent[i])) * scales[i];
    op.Require(size >= 1 && size <= kMaxSide, "gives a side of %f", size);
    image.extent[i] = static_cast<int64_t>(size);
  }
  return {TensorType{op.dtype(0), image.Dims(op)}};
}

// Whole factors are ONNX's Resize. Others are gathered, since the two round differently.
Values LowerResizeNearest(Lowering& op) {
  const std::vector<float> scales = Scales(op);
  if (std::ranges::all_of(scales,
                          [](float s) { return s == static_cast<float>(static_cast<int>(s)); })) {
    std::vector<float> all(op.rank(0), 1);
    std::ranges::copy(scales, all.begin() + FirstSpatialAxis(op));
    return op.Emit(
        "Resize", {op.In(0), kNoValue, op.Constant(Tensor::Of(DType::kFloat32, {op.rank(0)}, all))},
        {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  }
  ValueId image = op.In(0);
  int64_t axis = FirstSpatialAxis(op);
  for (const float scale : scales) {
    Ints sources = Iota(0, op.OutputDims()[axis].bound());
    for (int64_t& i : sources) {
      i = std::min(static_cast<int64_t>(static_cast<float>(i) / scale),
                   op.dims(0)[axis].bound() - 1);
    }
    image = op.Gather(image, axis++, op.List(sources));
  }
  return image;
}

Values LowerBilinear(Lowering& op) {
  op.Require(!op.ChannelsLast(), "is not in NCHW order");
  return op.Emit("Resize", {op.In(0), kNoValue, kNoValue, op.Sizes(op.OutputDims())},
                 {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}});
}

Results InferPadImage(const Op& op) {
  op.RequireRank(0, 4, 4);
  const Ints pads = Window::Read(op, 2, {1, 1}).pads;
  Image image = Image::Of(op);
  for (size_t i = 0; i < 2; ++i) image.extent[i] = image.extent[i] + pads[i] + pads[i + 2];
  return {TensorType{op.dtype(0), image.Dims(op)}};
}

// `sides` are top, left, bottom and right.
ValueId PadsOf(Lowering& op, const Ints& sides) {
  Ints pads(8);
  for (size_t i = 0; i < 4; ++i) pads[(4 * (i / 2)) + FirstSpatialAxis(op) + (i % 2)] = sides[i];
  return op.List(pads);
}

Values LowerPadImage(Lowering& op) {
  const std::string mode = op.String("mode", "constant");
  op.Require(mode == "constant" || mode == "reflect" || mode == "edge", "has an unknown mode");
  const Ints sides = Window::Read(op, 2, {1, 1}).pads;
  const Shape extent = Image::Of(op).extent;
  for (size_t i = 0; i < 4 && mode == "reflect"; ++i) {
    op.Require(sides[i] < op.Fixed(extent[i % 2]), "reflects more than the image");
  }
  return op.Emit("Pad", {op.In(0), PadsOf(op, sides), op.Scalar(op.Float("value", 0))},
                 {{"mode", mode}});
}

Values LowerChannelShuffle(Lowering& op) {
  const int64_t axis = op.ChannelsLast() ? op.rank(0) - 1 : 1;
  const int64_t channels = op.Fixed(op.dims(0)[op.Axis(axis, op.rank(0))]);
  const int64_t groups = op.Int("group", 1);
  op.Require(groups > 0 && channels % groups == 0, "cannot divide %d channels into %d groups",
             channels, groups);
  Shape grouped = With(op.dims(0), axis, channels / groups);
  grouped.insert(grouped.begin() + axis, groups);
  Ints swapped = Iota(0, op.rank(0) + 1);
  std::swap(swapped[axis], swapped[axis + 1]);
  return op.Reshape(op.Transpose(op.InAs(0, grouped), swapped), op.dims(0));
}

// The arguments of SpaceToBatch and BatchToSpace. Caffe2 reads only the top's own padding.
struct Blocks {
  static Blocks Of(const Op& op) {
    op.RequireRank(0, 4, 4);
    const int64_t pad = op.Int("pad", 0);
    const Blocks blocks{op.Int("block_size", 2), {op.Int("pad_t", pad), pad, pad, pad}};
    const auto in_range = [](int64_t n) { return n >= 0 && n <= kMaxSide; };
    op.Require(!op.ChannelsLast() && blocks.size > 0 && in_range(blocks.size) &&
                   std::ranges::all_of(blocks.pads, in_range),
               "its order, block_size or pads are out of range");
    return blocks;
  }

  int64_t size;
  Ints pads;
};

Results InferSpaceToBatch(const Op& op) {
  const auto [block, pads] = Blocks::Of(op);
  Shape dims = With(op.dims(0), 0, op.dims(0)[0] * (block * block));
  for (size_t i = 0; i < 2; ++i) {
    const int64_t padded = op.Fixed(dims[i + 2] + pads[i] + pads[i + 2]);
    op.Require(padded % block == 0, "cannot divide a side of %d into blocks of %d", padded, block);
    dims[i + 2] = padded / block;
  }
  return {TensorType{op.dtype(0), dims}};
}

Values LowerSpaceToBatch(Lowering& op) {
  const auto [block, pads] = Blocks::Of(op);
  const Shape& out = op.OutputDims();
  const ValueId padded = op.Emit("Pad", {op.In(0), PadsOf(op, pads)});
  const ValueId cut = op.Reshape(padded, {op.dims(0)[0], out[1], out[2], block, out[3], block});
  return op.Reshape(op.Transpose(cut, {3, 5, 0, 1, 2, 4}), out);
}

Results InferBatchToSpace(const Op& op) {
  const auto [block, pads] = Blocks::Of(op);
  const std::optional<Dim> batch = Divide(op.dims(0)[0], block * block);
  op.Require(batch.has_value(), "its batch is not a multiple of %d", block * block);
  Shape dims = With(op.dims(0), 0, batch.value_or(0));
  for (size_t i = 0; i < 2; ++i) {
    dims[i + 2] = (Dim(op.Fixed(dims[i + 2])) * block) + -(pads[i] + pads[i + 2]);
  }
  return {TensorType{op.dtype(0), dims}};
}

Values LowerBatchToSpace(Lowering& op) {
  const auto [block, pads] = Blocks::Of(op);
  const Shape& in = op.dims(0);
  const Shape& out = op.OutputDims();
  const ValueId cut = op.InAs(0, {block, block, out[0], in[1], in[2], in[3]});
  ValueId image = op.Reshape(op.Transpose(cut, {2, 3, 4, 0, 5, 1}),
                             {out[0], in[1], in[2] * block, in[3] * block});
  for (int i = 0; i < 2; ++i) image = op.Slice(image, i + 2, pads[i], out[i + 2] + pads[i]);
  return image;
}

OpDef Resizing(const std::string& name, const LoweringRule& lower) {
  return {.name = name,
          .inputs = {1, 2},
          .infer = InferResize,
          .lower = lower,
          .rows_independent = Always,
          .limits = "a scales input"};
}

}  // namespace

std::vector<OpDef> ImageOps() {
  return {
      Resizing("ResizeNearest", LowerResizeNearest),
      Resizing("ResizeNearest3D", LowerResizeNearest),
      Resizing("UpsampleBilinear", LowerBilinear),
      {.name = "PadImage",
       .infer = InferPadImage,
       .lower = LowerPadImage,
       .rows_independent = Always},
      {.name = "ChannelShuffle",
       .infer = LikeInput,
       .lower = LowerChannelShuffle,
       .rows_independent = Always},
      {.name = "SpaceToBatch", .infer = InferSpaceToBatch, .lower = LowerSpaceToBatch},
      {.name = "BatchToSpace", .infer = InferBatchToSpace, .lower = LowerBatchToSpace},
  };
}

}  // namespace kerf::caffe2_ops
