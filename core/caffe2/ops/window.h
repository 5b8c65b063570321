#pragma once

#include "core/caffe2/ops/op.h"

namespace kerf::caffe2_ops {

// The first input of a convolution or pooling op, whatever its order.
struct Image {
  static Image Of(const Op& op, int input = 0);
  // The shape of an image in the op's order.
  Shape Dims(const Op& op) const;

  Dim batch;
  Dim channels;
  Shape extent;
};

// Reads "<name>s", then "<name>" for every side, or else one argument for each side. As in Caffe2,
// the sides count only if all are there.
Ints ReadSetting(const Op& op, const std::string& name, const std::vector<const char*>& sides);

// A window that slides over an image, with Caffe2's many ways to spell it resolved.
struct Window {
  // Only the arguments, for ops that size their output in a way of their own. `default_kernel` is
  // used if the op names none.
  static Window Read(const Op& op, size_t axes, const Ints& default_kernel = {});
  static Window Of(const Op& op, const Shape& extent);

  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;  // All heads, then all tails, as in ONNX.
  Shape output;
};

}  // namespace kerf::caffe2_ops
