#pragma once

#include "core/ir/graph.h"

namespace kerf {

// Gives types to the outputs of an If or a While, by inferring shapes in its bodies. A blob gets
// one if every way through the op leaves it with the same element type and rank; sizes that differ
// between an If's branches get the larger bound.
void InferThroughBodies(Graph& graph, NodeId node);

}  // namespace kerf
