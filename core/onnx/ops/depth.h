#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// For matrix products and convolutions: how many products go into each element of the first
// output, which has a type. Otherwise 0.
Dim DepthOf(const Graph& graph, const Node& node);

}  // namespace kerf::onnx_ops
