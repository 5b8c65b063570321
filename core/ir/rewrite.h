#pragma once

#include "core/ir/graph.h"

namespace kerf {

// `graph` without the nodes, inputs and weights that no output needs. For graphs of pure ops.
Graph Pruned(const Graph& graph);

// `graph` with its values and symbols numbered in order and its ops' positions dropped, so that
// graphs that differ only in names become equal. Inputs, weights and outputs keep their order.
Graph Anonymized(const Graph& graph);

// `graph` with each symbol fixed at its bound.
Graph AtBounds(const Graph& graph);

}  // namespace kerf
