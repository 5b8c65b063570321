#pragma once

#include <chrono>
#include <set>
#include <string>

#include "server/store/remote.h"
#include "server/store/store.h"

namespace kerf {

// Removes a tenant's weights, artifacts and parts that no record in the bucket needs, and that are
// older than `grace`. Other replicas may be at work: see Remote::WriteReferrer. The digests and
// fingerprints in `needed` stay too.
absl::StatusOr<Swept> Sweep(const Remote& remote, std::chrono::seconds grace,
                            std::set<std::string> needed);

}  // namespace kerf
