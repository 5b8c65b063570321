#pragma once

#include "core/ir/graph.h"

namespace kerf::v1 {
class TensorBounds;
}  // namespace kerf::v1

namespace kerf::planning {

void EncodeBounds(const Value& value, v1::TensorBounds& bounds);

}  // namespace kerf::planning
