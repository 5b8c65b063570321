#pragma once

#include <vector>

#include "core/passes/group.h"

namespace kerf::onnx_ops {

// Where ONNX Runtime does not compute op by op: it keeps float32 between float16 ops, and runs a
// dequantize, an op and a quantize as one integer kernel. The graph must have its types.
std::vector<Tie> FindTies(const Graph& graph);

}  // namespace kerf::onnx_ops
