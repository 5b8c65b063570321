#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/window.h"

namespace kerf::caffe2_ops {
namespace {

// The patches that Im2Col takes of an image of `extent`, and that Col2Im adds up again.
struct Patches {
  static Patches Of(const Op& op, const Shape& extent) {
    constexpr int64_t kMost = 1 << 15;
    Patches patches{.pad = op.Int("pad", 0)};
    op.Require(extent.size() == 2 && patches.pad >= 0 && patches.pad < kMost,
               "needs a padded 2-D image");
    for (const std::string side : {"_h", "_w"}) {
      const auto setting = [&](const std::string& name, int64_t fallback) {
        const int64_t value = op.Int(name + side, op.Int(name, fallback));
        op.Require(value > 0 && value < kMost, "has %d for '%s'", value, name);
        return value;
      };
      Axis axis{op.Fixed(extent[patches.axes.size()] + (2 * patches.pad)), setting("kernel", 0),
                setting("stride", 1), setting("dilation", 1)};
      const int64_t room = axis.padded - (axis.dilation * (axis.kernel - 1)) - 1;
      op.Require(room >= 0 && axis.padded < kMost, "its window does not fit its image");
      axis.count = (room / axis.stride) + 1;
      patches.axes.push_back(axis);
    }
    return patches;
  }

  int64_t area() const { return axes[0].kernel * axes[1].kernel; }
  Shape counts() const { return {axes[0].count, axes[1].count}; }

  // For each place in the kernel and each patch, an index into the flattened, padded image.
  ValueId Indices(Lowering& op) const {
    const auto along = [&](size_t i, int64_t scale) {
      const auto steps = [&](int64_t count, int64_t step, size_t place) {
        Ints offsets = Iota(0, count);
        for (int64_t& offset : offsets) offset *= step * scale;
        Ints dims(4, 1);
        dims[place] = count;
        return op.Constant(Tensor::Of(DType::kInt64, dims, offsets));
      };
      return op.Emit("Add", {steps(axes[i].kernel, axes[i].dilation, i),
                             steps(axes[i].count, axes[i].stride, i + 2)});
    };
    return op.Reshape(op.Emit("Add", {along(0, axes[1].padded), along(1, 1)}),
                      {Product(counts()) * area()});
  }

  struct Axis {
    int64_t padded;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t count = 0;
  };

  int64_t pad = 0;
  std::vector<Axis> axes;
};

Results InferIm2Col(const Op& op) {
  const Image image = Image::Of(op);
  const Patches patches = Patches::Of(op, image.extent);
  return {TensorType{
      op.dtype(0), Image{image.batch, image.channels * patches.area(), patches.counts()}.Dims(op)}};
}

// Columns are [batch, channel, kernel, patch] in NCHW, and [batch, patch, kernel, channel] in NHWC.
ValueId SwapIfChannelsLast(Lowering& op, ValueId columns) {
  return op.ChannelsLast() ? op.Transpose(columns, {0, 3, 2, 1}) : columns;
}

Values LowerIm2Col(Lowering& op) {
  const Image image = Image::Of(op);
  const Patches patches = Patches::Of(op, image.extent);
  const int64_t pad = patches.pad;
  const ValueId padded =
      op.Emit("Pad", {op.ToChannelsFirst(op.In(0), 4), op.List({0, 0, pad, pad, 0, 0, pad, pad})});
  const ValueId flat = op.Reshape(
      padded, {image.batch, image.channels, patches.axes[0].padded * patches.axes[1].padded});
  const ValueId columns =
      op.Reshape(op.Gather(flat, 2, patches.Indices(op)),
                 {image.batch, image.channels, patches.area(), Product(patches.counts())});
  return op.Reshape(SwapIfChannelsLast(op, columns), op.OutputDims());
}

Values LowerCol2Im(Lowering& op) {
  const Image image = Image::Of(op, 1);
  const Patches patches = Patches::Of(op, image.extent);
  const Dim count = Product(patches.counts());
  const Shape given = op.ChannelsLast() ? Shape{image.batch, count, patches.area(), image.channels}
                                        : Shape{image.batch, image.channels, patches.area(), count};
  const Shape flat = {image.batch, image.channels, count * patches.area()};
  const ValueId values = op.Reshape(SwapIfChannelsLast(op, op.InAs(0, given)), flat);
  const ValueId indices = op.Emit("Expand", {patches.Indices(op), op.Sizes(flat)});
  const Shape padded = {image.batch, image.channels, patches.axes[0].padded,
                        patches.axes[1].padded};
  const ValueId zeros = op.Zeros({padded[0], padded[1], SizeFrom(padded, 2)});
  ValueId sums = op.Reshape(
      op.Emit("ScatterElements", {zeros, indices, values}, {{"axis", 2}, {"reduction", "add"}}),
      padded);
  for (int i = 0; i < 2; ++i)
    sums = op.Slice(sums, i + 2, patches.pad, image.extent[i] + patches.pad);
  return op.FromChannelsFirst(sums, 4);
}

}  // namespace

std::vector<OpDef> PatchOps() {
  return {
      {.name = "Im2Col", .infer = InferIm2Col, .lower = LowerIm2Col, .rows_independent = Always},
      {.name = "Col2Im",
       .inputs = {2, 2},
       .infer = [](const Op& op) -> Results { return {op.type(1)}; },
       .lower = LowerCol2Im,
       .rows_independent = Always},
  };
}

}  // namespace kerf::caffe2_ops
