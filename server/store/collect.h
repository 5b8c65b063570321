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
  // Fingerprints that records lead to with this server's backends.
  std::set<std::string> fingerprints;
  // A damaged record's weights look unneeded. Unless this is set, all weights stay while there is
  // one.
  bool forget_damaged = false;
  // Artifacts can be compiled again, and a bucket's weights fetched again. So needed ones go too,
  // until the budget has this much room: first the weights, and the least recently used first.
  int64_t make_room = 0;
  // Of a fingerprint or a weight's digest. Those in use stay.
  std::function<bool(const std::string& digest)> in_use;
};

// Removes files that no record needs, and returns their bytes. Never removes the only copy of a
// needed weight.
absl::StatusOr<int64_t> Collect(const Store& store, const Collection& collection);

}  // namespace kerf
