#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/tune/deployment.h"
#include "client/cli/tune/deviation.h"

namespace kerf::cli {

// An engine and a precision, and what was measured of them.
struct Candidate {
  // "ort int8"
  std::string Name() const { return engine + " " + precision; }
  int ExactOps() const;
  bool passes() const { return fault.empty() && !rounds.empty(); }
  // The median of the rounds.
  double Seconds() const;

  std::string engine;
  std::string precision;
  // By partition. One that the engine refuses stays as it is by default.
  std::vector<v1::Tuning> tunings;

  // Why it cannot win. Empty for one that has kept the limit, or is yet to be tried.
  std::string fault;
  // On the samples that were held back, or on those of the search if it missed the limit there.
  std::optional<Deviation> deviation;
  // Seconds for each request. A round has the same requests for all candidates.
  std::vector<double> rounds;
  int64_t memory_bytes = 0;
  // Null once it cannot win.
  std::unique_ptr<Deployment> deployment;
};

// The default first, then the others in float32, then those of lower precision if the flags give a
// limit. Those that no partition suits have their fault.
absl::StatusOr<std::vector<Candidate>> ListCandidates(const Subject& subject,
                                                      const v1::ListBackendsResponse& backends);

// Whether the partition's tuning gives the weight a lower precision, unless it is left exact.
bool Lowers(const v1::Tuning& tuning, const v1::Report::Operand& operand);

// Whether it gains more than the noise: over 3% in the median round, and something in nearly all.
bool IsClearlyFaster(const std::vector<double>& rounds, const std::vector<double>& other_rounds);

}  // namespace kerf::cli
