#pragma once

#include "core/passes/plan.h"

namespace kerf {

// Gives a cut_reason to each partition but the first that has none yet: those that begin a stage.
void ExplainCuts(const Graph& graph, Plan& plan);

}  // namespace kerf
