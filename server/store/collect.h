#pragma once

#include <chrono>
#include <functional>
#include <set>
#include <string>

#include "server/store/store.h"

namespace kerf {

inline constexpr std::chrono::seconds kDefaultGrace = std::chrono::minutes(10);

struct Collection {
  // Weights and artifacts that no record needs stay while they are younger than this, since a
  // caller may be about to register them.
  std::chrono::seconds grace = kDefaultGrace;
  // Digests and fingerprints that get no grace, because their records were just removed.
  std::set<std::string> released;
  // Those that are needed though no record has them: by leases, or with this server's backends.
  std::set<std::string> needed;
  // A damaged record's weights look unneeded, so all weights stay while there is one. This removes
  // damaged files, but a record only once the grace has passed since it was set aside.
  bool forget_damaged = false;
};

// Removes files that no record needs, and returns their bytes. Never removes the only copy of a
// needed weight.
absl::StatusOr<int64_t> Collect(const Store& store, const Collection& collection);

// One tenant's part in making room.
struct Share {
  const Store& store;
  Collection collection;
  // Of a fingerprint or a weight's digest. Those in use stay.
  std::function<bool(const std::string& digest)> in_use;
};

// Collects all shares. Artifacts can be compiled again, and a cache's weights fetched again, so
// needed ones go too until `tenant` has room for `bytes`: first the weights, and the least recently
// used first. They are anyone's for the store's budget, and the tenant's for its own. None go if
// that would not be enough.
absl::StatusOr<int64_t> MakeRoom(std::span<const Share> shares, const std::string& tenant,
                                 int64_t bytes);

}  // namespace kerf
