#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// As OpDef::depth, for an ONNX op.
Dim DepthOf(const Graph& graph, const Node& node);

}  // namespace kerf::onnx_ops
