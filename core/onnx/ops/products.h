#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// As Dialect::ProductsOf.
Dim ProductsOf(const Graph& graph, const Node& node);

}  // namespace kerf::onnx_ops
