#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/ir/graph.h"

namespace kerf {

// By value: whether an output needs it. For graphs of pure ops.
std::vector<bool> NeededValues(const Graph& graph);

// By node: whether it reads nothing but weights and what follows from those.
std::vector<bool> OpsOnWeightsAlone(const Graph& graph);

// `graph` without the nodes, inputs and weights that NeededValues does not mark.
Graph Pruned(Graph graph, const std::vector<bool>& needed);

// Calls symbols d0, d1 and so on, in the order in which it meets them.
class SymbolNumbering {
 public:
  Dim Rename(const Dim& dim);

 private:
  std::map<std::string, Dim> numbered_;
};

// `graph` with its values and symbols numbered in order and its ops' positions dropped, so that
// graphs that differ only in names become equal. Inputs, weights and outputs keep their order.
Graph Anonymized(Graph graph);

// `graph` with each symbol fixed at its bound.
Graph AtBounds(Graph graph);

}  // namespace kerf
