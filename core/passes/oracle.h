#pragma once

#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/backend.h"
#include "core/ir/graph.h"

namespace kerf {

// Asks backends what they can run, and remembers the answers: most nets repeat a few ops and blocks
// many times. Not thread-safe.
class Oracle {
 public:
  explicit Oracle(std::span<const Backend* const> backends) : backends_(backends) {}

  // As Backend::Supports, for a lowered graph.
  absl::Status Ask(int backend, const Graph& graph);

 private:
  std::span<const Backend* const> backends_;
  absl::flat_hash_map<std::pair<int, std::string>, absl::Status> answers_;
};

}  // namespace kerf
