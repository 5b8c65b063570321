#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// For an ONNX op that keeps its rows apart, some of which are integers: whether it takes any that
// padding may make.
bool TakesPaddedIntegers(const Graph& graph, const Node& node);

}  // namespace kerf::onnx_ops
