#pragma once

#include "core/ops/op.h"

namespace kerf::ops {

// The element type that a GivenTensor*Fill op makes; nothing for other ops.
std::optional<DType> GivenFillDType(const Op& op);

// A ConstantFill's value, as a scalar.
Tensor ConstantFillValue(const Op& op);

}  // namespace kerf::ops
