#pragma once

#include "core/ops/op.h"

namespace kerf::ops {

// The first input of a convolution or pooling op, whatever its order.
struct Image {
  static Image Of(const Op& op, int input = 0);
  // The shape of an image in the op's order.
  Shape Dims(const Op& op) const;

  Dim batch;
  Dim channels;
  Shape extent;
};

// A window that slides over an image, with Caffe2's many ways to spell it resolved.
struct Window {
  // `default_kernel` is used if the op names none.
  static Window Of(const Op& op, const Shape& extent, const Ints& default_kernel = {});

  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;  // All heads, then all tails, as in ONNX.
  Shape output;
};

}  // namespace kerf::ops
