#pragma once

#include "core/transform.h"

namespace kerf::v1 {
class Report;
}  // namespace kerf::v1

// Which way to run a net suits it: linked, thin or by name. `report` must have the plan.
namespace kerf::planning {

// If a decoder's KV cache would cross the wire.
void WarnOfCache(const Transformed& result, v1::Report& report);

void ReportWays(const Transformed& result, v1::Report& report);

}  // namespace kerf::planning
