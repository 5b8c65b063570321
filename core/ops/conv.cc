#include "core/ops/families.h"
#include "core/ops/window.h"

namespace kerf::ops {
namespace {

Results InferConv(const Op& op) {
  for (int i = 0; i < op.num_inputs(); ++i) op.RequireFloat(i);
  if (op.rank(0) != op.rank(1)) op.Misfit(0, 1, "their ranks differ");
  const Image image = Image::Of(op, 0);
  const Image filter = Image::Of(op, 1);
  const int64_t groups = op.Int("group", 1);
  op.Require(groups > 0 && op.Fixed(filter.batch) % groups == 0,
             "cannot divide its filters into %d groups", groups);
  op.Same(image.channels, filter.channels * groups, 0, 1);
  if (op.num_inputs() > 2) op.SameShape(op.dims(2), {filter.batch}, 2, 1);
  const Window window = Window::Of(op, image.extent);
  op.Require(filter.extent == Shape(window.kernel.begin(), window.kernel.end()),
             "its kernel arguments do not match %s", op.Show(1));
  return {TensorType{op.dtype(0), Image{image.batch, filter.batch, window.output}.Dims(op)}};
}

void LowerConv(Lowering& op) {
  const int64_t rank = op.rank(0);
  const Window window = Window::Of(op, Image::Of(op).extent);
  std::vector<ValueId> inputs = op.AllInputs();
  inputs[0] = op.ToChannelsFirst(inputs[0], rank);
  inputs[1] = op.ToChannelsFirst(inputs[1], rank);
  const ValueId result = op.Emit("Conv", inputs,
                                 {{"kernel_shape", window.kernel},
                                  {"strides", window.strides},
                                  {"dilations", window.dilations},
                                  {"pads", window.pads},
                                  {"group", op.Int("group", 1)}});
  op.SetOutput(0, op.FromChannelsFirst(result, rank));
}

}  // namespace

std::vector<OpDef> ConvOps() {
  return {{.name = "Conv", .inputs = {2, 3}, .infer = InferConv, .lower = LowerConv}};
}

}  // namespace kerf::ops
