#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// Some of a graph's nodes, as a graph of their own.
struct Lowered {
  // Values have distinct names; inputs, weights and outputs have their blobs' if they
  // can.
  Graph graph;
  // The values of the source graph that its inputs, weights and outputs stand for.
  std::vector<ValueId> inputs;
  std::vector<ValueId> weights;
  std::vector<ValueId> outputs;
};

// How often each value is read, by a node or as an output of the graph.
std::vector<int> CountReads(const Graph& graph);

// The outputs of `nodes` that something else reads. `reads` is from CountReads.
std::vector<ValueId> ReadElsewhere(const Graph& graph, std::span<const NodeId> nodes,
                                   std::span<const int> reads);

// Makes a graph in `format`, which must be ONNX for ONNX ops, that returns `outputs` and holds only
// what those need. The nodes must have lowerings and types, and stand in an order in which they can
// run. Takes time in proportion to the nodes, not the graph. Returns UNIMPLEMENTED if a lowering
// gives up.
absl::StatusOr<Lowered> Lower(const Graph& graph, std::span<const NodeId> nodes,
                              std::span<const ValueId> outputs, ModelFormat format);

}  // namespace kerf
