#pragma once

#include <vector>

#include "client/cli/verify/inputs.h"

namespace kerf::cli {

// The requests that --samples holds, each once and checked against the model's inputs. Each one's
// `size` is a name for a file. Of more than kMostSamples, it takes that many, evenly spread.
absl::StatusOr<std::vector<Trial>> ReadSamples(const Flags& flags, const Job& job,
                                               const v1::Explanation& explanation);

inline constexpr size_t kMostSamples = 512;

// So many of the indices below `count`, evenly spread, or all if there are no more.
std::vector<size_t> SpreadOver(size_t count, size_t most);

}  // namespace kerf::cli
