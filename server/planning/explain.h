#pragma once

#include "core/transform.h"

namespace kerf::v1 {
class Report;
}  // namespace kerf::v1

namespace kerf::planning {

// Adds what GOAL_EXPLAIN asks for to a report that has the plan.
void ReportExplanation(const Transformed& result, v1::Report& report);

// Adds the lookups that the partitions' backends will fuse.
void ReportLookups(const Transformed& result, std::span<const Backend* const> backends,
                   v1::Report& report);

}  // namespace kerf::planning
