#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/window.h"

namespace kerf::caffe2_ops {
namespace {

Results InferPool(const Op& op) {
  Image image = Image::Of(op);
  image.extent = op.Flag("global_pooling") ? Shape(image.extent.size(), 1)
                                           : Window::Of(op, image.extent).output;
  return {TensorType{op.dtype(0), image.Dims(op)}};
}

// `kind` is MaxPool or AveragePool.
ValueId Pool(Lowering& op, const std::string& kind, ValueId input, bool count_padding) {
  const ValueId image = op.ToChannelsFirst(input, op.rank(0));
  if (op.Flag("global_pooling")) {
    return op.FromChannelsFirst(op.Emit("Global" + kind, {image}), op.rank(0));
  }
  const Window window = Window::Of(op, Image::Of(op).extent);
  const size_t axes = window.kernel.size();
  op.Require(window.dilations == Ints(axes, 1), "pooling takes no dilation");
  for (size_t i = 0; i < window.pads.size(); ++i) {
    op.Require(window.pads[i] < window.kernel[i % axes], "has a window that is all padding");
  }
  Attrs attrs{{"kernel_shape", window.kernel}, {"strides", window.strides}, {"pads", window.pads}};
  if (count_padding) attrs["count_include_pad"] = 1;
  return op.FromChannelsFirst(op.Emit(kind, {image}, attrs), op.rank(0));
}

Values LowerMaxPool(Lowering& op) { return Pool(op, "MaxPool", op.In(0), false); }

Values LowerAveragePool(Lowering& op) {
  return Pool(op, "AveragePool", op.In(0), op.Flag("count_include_pad"));
}

// ONNX's LpPool takes only whole exponents.
Values LowerLpPool(Lowering& op) {
  const float p = op.Float("p", 2);
  const Shape extent = Image::Of(op).extent;
  const Dim area =
      Product(op.Flag("global_pooling") ? extent : ToShape(Window::Of(op, extent).kernel));
  const ValueId powers = op.Emit("Pow", {op.Emit("Abs", {op.In(0)}), op.Scalar(p)});
  const ValueId mean = Pool(op, "AveragePool", powers, true);
  const ValueId sum = op.Mul(mean, op.Scalar(static_cast<float>(op.Fixed(area))));
  return op.Emit("Pow", {sum, op.Scalar(1 / p)});
}

}  // namespace

std::vector<OpDef> PoolOps() {
  std::vector<OpDef> ops;
  const auto add = [&](const std::string& name, const LoweringRule& lower) {
    ops.push_back({.name = name, .infer = InferPool, .lower = lower, .rows_independent = Always});
  };
  for (const std::string suffix : {"", "1D", "2D", "3D"}) {
    add("MaxPool" + suffix, LowerMaxPool);
    add("AveragePool" + suffix, LowerAveragePool);
  }
  add("LpPool", LowerLpPool);
  return ops;
}

}  // namespace kerf::caffe2_ops
