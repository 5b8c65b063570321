#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// For an ONNX op of whose tensors only first dimensions vary: whether each row of its outputs
// depends on no other row, and rows of zeros are valid input, so that padding is harmless.
bool HasIndependentRows(const Graph& graph, const Node& node);

}  // namespace kerf::onnx_ops
