#pragma once

#include <span>

#include "core/passes/plan.h"

namespace onnx {
class ModelProto;
}  // namespace onnx

namespace kerf {

// Whether ONNX Runtime's custom op, and a run request, can carry the value; if not, why.
absl::Status CheckCrossesOnnxEdge(const Value& value);

// Turns the model that `graph` was imported from into the thin one: an Onnxifi node for each
// partition, the host's nodes untouched, and only the weights that the host still needs.
// `node_protos` gives each node's index in the model.
void MakeThin(onnx::ModelProto& model, const Graph& graph, std::span<const int> node_protos,
              const Plan& plan);

}  // namespace kerf
