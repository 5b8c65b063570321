#pragma once

#include <span>
#include <string>

#include "core/passes/plan.h"

// For debug dumps: a line for each op or step.
namespace kerf {

std::string PrintPlacement(const Graph& graph, const Placement& placement,
                           std::span<const Backend* const> backends);
std::string PrintPlan(const Graph& graph, const Plan& plan);

}  // namespace kerf
