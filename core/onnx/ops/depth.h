#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// As Dialect::DepthOf.
Dim DepthOf(const Graph& graph, const Node& node);

}  // namespace kerf::onnx_ops
