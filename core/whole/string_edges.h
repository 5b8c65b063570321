#pragma once

#include "core/ir/graph.h"
#include "core/whole/interface.h"

namespace kerf {

// Returns `graph` with the ops of base/string_ops.h in place of its inputs and outputs that hold
// strings, and moves the ports of those in `interface`.
Graph WithPackedStrings(const Graph& graph, ModelInterface& interface);

}  // namespace kerf
