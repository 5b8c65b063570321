#pragma once

#include <span>

#include "core/transform.h"
#include "server/planning/bounds.h"

namespace kerf::v1 {
class Report;
class TransformResponse;
}  // namespace kerf::v1

namespace kerf::planning {

// The warnings and the dumps.
void ReportAnalysis(const Analysis& analysis, v1::TransformResponse& response);
void ReportBlobs(const Analysis& analysis, v1::Report& report);
void ReportPlan(const Transformed& result, std::span<const Backend* const> backends,
                v1::Report& report);

// After ReportPlan.
void ReportOperands(const Transformed& result, v1::Report& report);

}  // namespace kerf::planning
