#pragma once

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/digest.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// Equal for graphs that differ only in names.
Digest StructureOf(const Graph& graph);

// Asks backends what they can run, unless they have answered before.
class Oracle {
 public:
  // A backend, and the traits to plan for. A request may ask for fixed shapes, or for NetDefs.
  struct Target {
    char mode() const {
      return (traits.format == ModelFormat::kOnnx ? "VF" : "vf")[traits.fixed_shapes ? 1 : 0];
    }

    const Backend* backend;
    BackendTraits traits;
  };

  explicit Oracle(std::vector<Target> targets) : targets_(std::move(targets)) {}

  const BackendTraits& traits(int backend) const { return targets_[backend].traits; }

  // As Backend::Supports, for a lowered graph and its StructureOf.
  absl::Status Ask(int backend, const Graph& graph, const Digest& structure) const;
  // The same for one node of a source graph, of whose outputs `results` are needed.
  absl::Status AskOp(int backend, const Graph& graph, NodeId id,
                     std::span<const ValueId> results) const;

  // The refusal of a graph with more tensors than the backend takes.
  absl::Status TooWide(int backend) const;

  // Puts the backend's name before a refusal.
  absl::Status Attribute(int backend, const absl::Status& answer) const;

 private:
  std::vector<Target> targets_;
};

}  // namespace kerf
