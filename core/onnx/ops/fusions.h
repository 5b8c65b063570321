#pragma once

#include <vector>

#include "core/passes/group.h"

namespace kerf::onnx_ops {

// ONNX Runtime fuses float ops, such as those that spell a normalization, and they then round a
// little differently. That is harmless unless the result is quantized later, where it flips whole
// steps. So this ties the ops before a quantization that may be fused.
void TieFusionsBeforeQuantization(const Graph& graph, std::vector<Tie>& ties);

}  // namespace kerf::onnx_ops
