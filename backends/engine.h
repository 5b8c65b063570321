#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// A graph that a backend has compiled. It knows its tensors by position only.
class CompiledGraph {
 public:
  virtual ~CompiledGraph() = default;

  // `inputs` must have passed Signature::BindInputs. Safe to call concurrently.
  virtual absl::StatusOr<std::vector<Tensor>> Run(std::span<const TensorView> inputs,
                                                  const RunControl& control) const = 0;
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
