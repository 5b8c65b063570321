#pragma once

#include "core/transform.h"

namespace kerf::worker::v1 {
class Response;
}  // namespace kerf::worker::v1

namespace kerf::planning {

// These move what kerfd is to record out of a transform's result, and into a worker's answer.
void HandOverPartitions(Transformed& result, worker::v1::Response& answer);
void HandOverWhole(Transformed& result, worker::v1::Response& answer);

}  // namespace kerf::planning
