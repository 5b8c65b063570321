#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/window.h"

namespace kerf::caffe2_ops {
namespace {

// Checks what Conv and ConvTranspose ask of their filter, and returns the number of groups.
int64_t CheckFilter(const Op& op, const Image& filter, const Window& window) {
  if (filter.extent != ToShape(window.kernel))
    op.Require(false, "its kernel arguments do not match %s", op.Show(1));
  const int64_t groups = op.Int("group", 1);
  op.Require(groups > 0 && op.Fixed(filter.batch) % groups == 0,
             "cannot divide its filters into %d groups", groups);
  return groups;
}

ValueId EmitConvolution(Lowering& op, const std::string& kind, const Window& window, Attrs attrs) {
  const int64_t rank = op.rank(0);
  std::vector<ValueId> inputs = op.AllInputs();
  inputs[0] = op.ToChannelsFirst(inputs[0], rank);
  inputs[1] = op.ToChannelsFirst(inputs[1], rank);
  attrs.insert({{"kernel_shape", window.kernel},
                {"strides", window.strides},
                {"pads", window.pads},
                {"group", op.Int("group", 1)}});
  return op.FromChannelsFirst(op.Emit(kind, inputs, attrs), rank);
}

Results InferConv(const Op& op) {
  if (op.rank(0) != op.rank(1)) op.Misfit(0, 1, "their ranks differ");
  const Image image = Image::Of(op, 0);
  const Image filter = Image::Of(op, 1);
  const Window window = Window::Of(op, image.extent);
  op.Same(image.channels, filter.channels * CheckFilter(op, filter, window), 0, 1);
  if (op.num_inputs() > 2) op.SameShape(op.dims(2), {filter.batch}, 2, 1);
  return {TensorType{op.dtype(0), Image{image.batch, filter.batch, window.output}.Dims(op)}};
}

ValueId Conv(Lowering& op) {
  const Window window = Window::Of(op, Image::Of(op).extent);
  return EmitConvolution(op, "Conv", window, {{"dilations", window.dilations}});
}

Ints Adjustments(const Op& op, const Window& window) {
  Ints adjustments = ReadSetting(op, "adj", {"h", "w"});
  adjustments.resize(2, 0);
  for (size_t i = 0; i < 2; ++i) {
    op.Require(adjustments[i] >= 0 && adjustments[i] <= window.strides[i],
               "its adj is out of range");
  }
  return adjustments;
}

Results InferConvTranspose(const Op& op) {
  if (op.rank(0) != op.rank(1)) op.Misfit(0, 1, "their ranks differ");
  op.RequireRank(0, 4, 4);
  op.Require(op.Int("legacy_pad", 0) == 0, "has legacy padding");
  Image image = Image::Of(op, 0);
  const Image filter = Image::Of(op, 1);
  const Window window = Window::Read(op, 2);
  const Ints adjustments = Adjustments(op, window);
  op.Same(image.channels, filter.batch, 0, 1);
  image.channels = filter.channels * CheckFilter(op, filter, window);
  if (op.num_inputs() > 2) op.SameShape(op.dims(2), {image.channels}, 2, 1);
  for (size_t i = 0; i < 2; ++i) {
    const Dim stretched = Dim(op.Fixed(image.extent[i]) - 1) * window.strides[i];
    image.extent[i] =
        stretched + (window.kernel[i] + adjustments[i] - window.pads[i] - window.pads[i + 2]);
  }
  return {TensorType{op.dtype(0), image.Dims(op)}};
}

Values LowerConvTranspose(Lowering& op) {
  const Window window = Window::Read(op, 2);
  const Ints adjustments = Adjustments(op, window);
  op.Require(adjustments[0] < window.strides[0] && adjustments[1] < window.strides[1],
             "its adj is as large as its stride");
  return EmitConvolution(op, "ConvTranspose", window, {{"output_padding", adjustments}});
}

OpDef Convolution(const std::string& name, const LoweringRule& lower) {
  return {.name = name,
          .inputs = {2, 3},
          .infer = InferConv,
          .lower = lower,
          .rows_independent = Always,
          .depth = [](const Op& op) { return SizeFrom(op.dims(1), 1); }};
}

}  // namespace

std::vector<OpDef> ConvOps() {
  return {
      Convolution("Conv", Conv),
      Convolution("Conv1D", Conv),
      Convolution("Conv2D", Conv),
      Convolution("Conv3D", Conv),
      Convolution("ConvRelu", [](Lowering& op) { return op.Emit("Relu", {Conv(op)}); }),
      {.name = "ConvTranspose",
       .inputs = {2, 3},
       .infer = InferConvTranspose,
       .lower = LowerConvTranspose,
       .rows_independent = Always,
       // With a stride as large as the kernel, which is usual, each output meets one tap of it.
       .depth = [](const Op& op) { return Image::Of(op, 0).channels; },
       .limits = "legacy_pad; an adj equal to the stride"},
  };
}

}  // namespace kerf::caffe2_ops
