#pragma once

#include <vector>

#include "base/stopwatch.h"
#include "client/cli/tune/candidate.h"

namespace kerf::cli {

struct SearchResult {
  // The first is the default.
  std::vector<Candidate> candidates;
  size_t winner = 0;
  size_t search_samples = 0;
  size_t held_back_samples = 0;
};

// Checks and times the candidates, and adds those that keep the limit by leaving some ops exact.
// `clock` has run since the command started, and is held to --budget. Says on stderr what it does.
absl::StatusOr<SearchResult> Search(const Subject& subject, std::vector<Candidate> candidates,
                                    std::vector<Trial> samples, const Stopwatch& clock);

}  // namespace kerf::cli
