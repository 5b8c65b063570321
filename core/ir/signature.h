#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"

namespace kerf {

struct Port {
  std::string name;
  TensorType type;
};

// What a graph takes and returns, in order.
struct Signature {
  // The graph's inputs, weights and outputs must all have types.
  static Signature Of(const Graph& graph);

  // Puts `given` in the order of `inputs`, by name, and checks each tensor's type, size and bounds,
  // and that dimensions which share a symbol agree. Errors name the tensor and both sizes.
  absl::StatusOr<std::vector<TensorView>> BindInputs(std::span<const TensorView> given) const;

  // The outputs' sizes for inputs that BindInputs returned, if those determine them.
  absl::StatusOr<std::vector<std::vector<int64_t>>> OutputDims(
      std::span<const TensorView> bound) const;

  std::vector<Port> inputs;
  std::vector<Port> weights;
  std::vector<Port> outputs;
  // ONNX Runtime lets dimensions of one name differ, and some exported models count on that.
  bool symbols_must_agree = true;
  // It also takes any shape for an input that is declared as a scalar.
  bool scalars_take_any_shape = false;
};

int64_t WeightBytes(const Graph& graph);

// Whether Signature::OutputDims has an answer for the graph.
bool DeterminesOutputs(const Graph& graph);

// Puts `given` in the order of `ports`, by name. Fails unless each port gets exactly one tensor, of
// its element type and within its bounds. `role` names the ports in errors. Ignores the bytes.
absl::StatusOr<std::vector<TensorView>> MatchPorts(std::span<const Port> ports,
                                                   std::span<const TensorView> given,
                                                   std::string_view role);

}  // namespace kerf
