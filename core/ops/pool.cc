#include "core/ops/families.h"
#include "core/ops/window.h"

namespace kerf::ops {
namespace {

Results InferPool(const Op& op) {
  Image image = Image::Of(op);
  image.extent = op.Flag("global_pooling") ? Shape(image.extent.size(), 1)
                                           : Window::Of(op, image.extent).output;
  return {TensorType{op.dtype(0), image.Dims(op)}};
}

void LowerPool(Lowering& op, const std::string& kind) {
  op.RequireFloat(0);
  const ValueId image = op.ToChannelsFirst(op.In(0), op.rank(0));
  ValueId pooled = kNoValue;
  if (op.Flag("global_pooling")) {
    pooled = op.Emit("Global" + kind, {image});
  } else {
    const Window window = Window::Of(op, Image::Of(op).extent);
    const size_t axes = window.kernel.size();
    op.Require(window.dilations == Ints(axes, 1), "pooling takes no dilation");
    for (size_t i = 0; i < window.pads.size(); ++i) {
      op.Require(window.pads[i] < window.kernel[i % axes], "has a window that is all padding");
    }
    Attrs attrs{
        {"kernel_shape", window.kernel}, {"strides", window.strides}, {"pads", window.pads}};
    if (kind == "AveragePool" && op.Flag("count_include_pad")) attrs["count_include_pad"] = 1;
    pooled = op.Emit(kind, {image}, attrs);
  }
  op.SetOutput(0, op.FromChannelsFirst(pooled, op.rank(0)));
}

OpDef Pool(const std::string& kind) {
  return {.name = kind, .infer = InferPool, .lower = [kind](Lowering& op) { LowerPool(op, kind); }};
}

}  // namespace

std::vector<OpDef> PoolOps() { return {Pool("MaxPool"), Pool("AveragePool")}; }

}  // namespace kerf::ops
