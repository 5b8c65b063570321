#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "server/batching/block.h"
#include "server/rpc/given_tensors.h"
#include "server/tenant/target.h"

namespace inference {
class ModelInferResponse;
}  // namespace inference

namespace kerf::calls {

// An input or an output, as a target's callers see it.
struct TensorSpec {
  std::string_view name;
  std::string_view datatype;
  // -1 for a size that varies.
  std::vector<int64_t> shape;
  bool is_optional = false;
};

// The views last as long as the target.
std::vector<TensorSpec> InputsOf(const Target& target);
std::vector<TensorSpec> OutputsOf(const Target& target);

// Goes between one request's tensors and the ports of its target's graph. For a partition, those
// are the same. A whole model has strings, defaults, and inputs that nothing reads.
class Binding {
 public:
  // Both must outlive the binding, and the target's defaults must be loaded.
  Binding(const Target& target, const inference::ModelInferRequest& request)
      : target_(target), request_(request) {}

  // In the graph's order, and checked. They last as long as the binding.
  absl::StatusOr<std::vector<TensorView>> BindInputs();
  // The positions of the graph's outputs that the response needs.
  absl::StatusOr<std::vector<uint32_t>> ChooseOutputs();
  // `results` are those outputs.
  void Encode(std::span<const Block> results, inference::ModelInferResponse& response) const;

 private:
  struct Chosen {
    std::string_view name;
    // If so, it takes two results: the bytes and the shape.
    bool is_strings = false;
  };

  absl::StatusOr<std::vector<TensorView>> PortsOfWhole(std::span<const GivenTensor> given);

  const Target& target_;
  const inference::ModelInferRequest& request_;
  std::list<std::string> packed_;
  std::list<int64_t> sizes_;
  std::vector<Chosen> chosen_;
};

}  // namespace kerf::calls
