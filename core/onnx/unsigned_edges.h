#pragma once

#include <span>
#include <vector>

#include "core/passes/plan.h"

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kerf {

// On x86, ONNX Runtime turns an int8 QuantizeLinear and its one DequantizeLinear into a uint8 pair,
// and only then runs their neighbours as integer kernels. It cannot see a pair that an edge splits.
// This gives the DequantizeLinear of each of those.
std::vector<NodeId> SplitPairs(const Plan& plan, const Graph& graph);

// Does the same to them, in `graph` and in `proto`, whose nodes `node_protos` index.
void MakePairsUnsigned(std::span<const NodeId> pairs, Graph& graph,
                       std::span<const int> node_protos, onnx::GraphProto& proto);

}  // namespace kerf
