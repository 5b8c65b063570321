#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// Asks backends what they can run, and remembers the answers: most nets repeat a few ops and blocks
// many times. Not thread-safe.
class Oracle {
 public:
  // A backend, and the traits to plan for, which a request may have changed.
  struct Target {
    const Backend* backend;
    BackendTraits traits;
  };

  explicit Oracle(std::vector<Target> targets) : targets_(std::move(targets)) {}

  const BackendTraits& traits(int backend) const { return targets_[backend].traits; }

  // As Backend::Supports, for a lowered graph.
  absl::Status Ask(int backend, const Graph& graph);

  // Puts the backend's name before a refusal.
  absl::Status Attribute(int backend, const absl::Status& answer) const;

 private:
  std::vector<Target> targets_;
  absl::flat_hash_map<std::pair<int, std::string>, absl::Status> answers_;
};

}  // namespace kerf
