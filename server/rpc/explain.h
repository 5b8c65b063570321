#pragma once

#include "core/transform.h"

namespace kerf::v1 {
class Report;
}  // namespace kerf::v1

namespace kerf::calls {

// Of the caller's net. An ONNX function is one op, and is offloaded if all its ops are.
struct OpCounts {
  static OpCounts Of(const v1::Report& report);

  int all = 0;
  int offloaded = 0;
};

// Adds what GOAL_EXPLAIN asks for to a report that has the plan.
void ReportExplanation(const Transformed& result, v1::Report& report);

}  // namespace kerf::calls
