#pragma once

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// The symbols that only one size suits, such as a head's, with that size. Exporters leave some of
// those open, and a run with another fails or reads past its tensors. The graph must have its
// types.
SymbolBounds RequiredSizes(const Graph& graph);

}  // namespace kerf::onnx_ops
