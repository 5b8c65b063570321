#pragma once

#include <vector>

#include "absl/status/status.h"
#include "core/ir/graph.h"
#include "core/options.h"

namespace kerf {

// The type that a hint stands for. `rows` is how the op that reads the blob expects its first
// dimension to vary, if it does. Symbols other than the batch are named after `value`.
TensorType HintedType(const Hint& hint, ValueId value, DimKind rows, const Spec& spec);

// Gives each hinted input of the graph its type. Fails on a hint for a blob that the net lacks.
absl::Status ApplyHints(Graph& graph, const Spec& spec);

// Gives types to the graph inputs of `node` that have none, where the op determines them. Returns
// those inputs.
std::vector<ValueId> AssumeInputs(Graph& graph, const Node& node, const Spec& spec);

}  // namespace kerf
