#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"

// A partition as a NetDef, for backends that take those. As in Caffe2's own offload pass, the
// argument input_shape_info has the bounds of the inputs and weights, and `initializers` names the
// weights. kerf_signature says the same in kerf's text form, with the sizes that vary.
namespace kerf::caffe2 {

// `graph` must hold Caffe2 ops on values of distinct names.
std::string WriteModel(const Graph& graph);

bool IsModel(std::string_view bytes);

// Every op of the result has types and a lowering; UNIMPLEMENTED names one that does not.
absl::StatusOr<Graph> ReadModel(std::string_view bytes);

}  // namespace kerf::caffe2
