#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/ir/graph.h"

// A lowered graph as the bytes that a backend takes, in either format.
namespace kerf {

ModelFormat FormatOf(const Graph& graph);
ModelFormat FormatOf(std::string_view model);

std::string WriteModel(const Graph& graph);
absl::StatusOr<Graph> ReadModel(std::string_view model);

// Lowers a graph of Caffe2 ops, as ReadModel gives for a NetDef, whole. The result keeps the names
// and the outputs, and drops the inputs and weights that only fixed a shape.
absl::StatusOr<Graph> LowerModelToOnnx(const Graph& graph);

}  // namespace kerf
