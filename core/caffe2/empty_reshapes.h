#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/graph.h"

namespace kerf::caffe2 {

// Caffe2's Reshape of an empty tensor gives 0 for each 0 and -1 that it is asked for, so [0, -1]
// makes [0, 0] where the types, and so the backends, say [0, 16]. These are the values whose shapes
// differ for that reason in a run that Caffe2 completes. Each has the shape argument with which a
// Reshape on the host makes its shape Caffe2's in every run, if there is one.
using Collapses = absl::flat_hash_map<ValueId, std::optional<std::vector<int64_t>>>;

// The graph must have its types.
Collapses FindCollapses(const Graph& graph);

}  // namespace kerf::caffe2
