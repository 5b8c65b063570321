#pragma once

#include <chrono>
#include <set>
#include <string>

#include "server/store/remote.h"

namespace kerf {

struct Swept {
  int64_t freed_bytes = 0;
  int64_t stored_bytes = 0;
};

// Removes a tenant's weights, artifacts and parts that no record in the bucket needs, and that are
// older than `grace`. Other replicas may be at work: see Remote::WriteReferrer. `fingerprints` are
// needed too.
absl::StatusOr<Swept> Sweep(const Remote& remote, std::chrono::seconds grace,
                            std::set<std::string> fingerprints);

}  // namespace kerf
