#pragma once

#include <span>

#include "core/passes/plan.h"

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kerf {

// On x86, ONNX Runtime turns an int8 QuantizeLinear and its one DequantizeLinear into a uint8 pair,
// and only then runs their neighbours as integer kernels. It cannot see a pair that an edge splits,
// so this does the same to those, in `graph` and in `proto`, whose nodes `node_protos` index.
// Returns whether there was one.
bool MakeSplitPairsUnsigned(const Plan& plan, Graph& graph, std::span<const int> node_protos,
                            onnx::GraphProto& proto);

}  // namespace kerf
