#pragma once

#include <functional>

#include "core/onnx/ops/op.h"

namespace kerf::onnx_ops {

// Gives the facts of a body's outputs from those of its inputs, captures included.
using InferBody = std::function<Facts(const Graph& body, const Facts& inputs)>;

// Sets the facts of the outputs of an If, a Loop or a Scan, so that they hold whichever branch runs
// and however often the body does. `depth` is that of the op. Throws NotKnown for other ops.
void InferControlFlow(const Op& op, int depth, const InferBody& infer_body);

}  // namespace kerf::onnx_ops
