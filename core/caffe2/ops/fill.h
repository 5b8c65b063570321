#pragma once

#include "core/caffe2/ops/op.h"

namespace kerf::caffe2_ops {

// The element type that a GivenTensor*Fill op makes; nothing for other ops.
std::optional<DType> GivenFillDType(const Op& op);

// A ConstantFill's value, as a scalar.
Tensor ConstantFillValue(const Op& op);

}  // namespace kerf::caffe2_ops
