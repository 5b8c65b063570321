#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// Where a run writes its outputs. The caller of the run owns that memory.
class OutputBuffers {
 public:
  virtual ~OutputBuffers() = default;

  // Room for the packed elements of the output at `position`. It lasts until the run has returned.
  virtual absl::StatusOr<std::span<char>> Allocate(size_t position, DType dtype,
                                                   std::span<const int64_t> dims) = 0;
};

// Outputs on the heap.
class OutputTensors final : public OutputBuffers {
 public:
  absl::StatusOr<std::span<char>> Allocate(size_t position, DType dtype,
                                           std::span<const int64_t> dims) override {
    Tensor& tensor = by_position[position] = {dtype, {dims.begin(), dims.end()}};
    tensor.bytes.resize(tensor.type().MaxBytes());
    return std::span(tensor.bytes);
  }

  std::map<size_t, Tensor> by_position;
};

// A graph that a backend has compiled. It knows its tensors by position only.
class CompiledGraph {
 public:
  virtual ~CompiledGraph() = default;

  // `inputs` must have passed Signature::BindInputs. Allocates each output once, in order. Safe to
  // call concurrently.
  virtual absl::Status Run(std::span<const TensorView> inputs, const RunControl& control,
                           OutputBuffers& outputs) const = 0;

  // Empty unless the backend shares a graph among execution providers.
  virtual std::map<std::string, int64_t> NodesByProvider() const { return {}; }
};

// A backend that can also compile. It must outlive its graphs.
class Engine : public Backend {
 public:
  // `weights` are in the order of graph.weights(), and need only last for the call.
  virtual absl::StatusOr<std::unique_ptr<CompiledGraph>> Compile(
      const Graph& graph, std::span<const std::string_view> weights) const = 0;

  // Compile in two steps, which different processes may take: see kerfSaveArtifactFunction. Both
  // fail unless the backend saves artifacts.
  virtual bool saves_artifacts() const = 0;
  virtual absl::Status SaveArtifact(const Graph& graph, std::span<const std::string_view> weights,
                                    const std::string& folder) const = 0;
  virtual absl::StatusOr<std::unique_ptr<CompiledGraph>> LoadArtifact(
      const Graph& graph, const std::string& folder, std::span<const std::string> files) const = 0;
};

}  // namespace kerf
