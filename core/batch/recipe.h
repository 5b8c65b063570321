#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "core/batch/trace.h"
#include "core/passes/plan.h"

namespace kerf::batch {

// What was assumed of a partition's inputs, and what follows from that.
struct Proof {
  std::vector<Port> inputs;
  Trace trace;
};

// Sets the partition's `batching` and `pads`: see proto/kerf/payload/v1/batching.proto.
// UNIMPLEMENTED says what keeps its requests apart, and INVALID_ARGUMENT what is wrong with `pad`.
absl::Status WriteRecipe(const Graph& source, const Proof& proof,
                         const std::map<std::string, double>& pad, Partition& partition);

}  // namespace kerf::batch
