#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/digest.h"
#include "core/ir/graph.h"

namespace kerf {

// An input or an output of a whole model, as its callers see it.
struct ModelTensor {
  // What an input is if a caller leaves it out.
  struct Default {
    std::vector<int64_t> dims;
    // The packed elements, unless the store has them under `digest`.
    std::string bytes;
    std::optional<Digest> digest;
  };

  bool is_strings() const;

  ValueId value = kNoValue;
  std::string name;
  // As in the Open Inference Protocol. Empty if a run cannot carry it, and `obstacle` says why.
  std::string datatype;
  std::string obstacle;
  // -1 for a size that varies. Nothing without a rank.
  std::optional<std::vector<int64_t>> dims;
  std::optional<Default> fallback;
  // For an initializer that only the graph has as an input, since it cannot be a weight.
  bool is_hidden = false;

  // Its name in the graph that runs. Empty if that does not have it.
  std::string port;
  // For strings: the name of their shape there.
  std::string shape_port;
};

struct ModelInterface {
  std::vector<ModelTensor> inputs;
  std::vector<ModelTensor> outputs;
};

// From the analyzed graph alone, which is all there is to a Caffe2 net.
ModelInterface InterfaceOf(const Graph& graph);

// With what the graph's ONNX model declares, and the values of its initializers.
absl::StatusOr<ModelInterface> InterfaceOf(const Graph& graph, std::string_view model,
                                           bool freezes_initializers);

}  // namespace kerf
