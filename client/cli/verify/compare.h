#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cli/verify/host.h"

namespace kerf::cli {

struct Comparison {
  // Trials that the source cannot run do not count. Without a `limit`, each element type has
  // its own.
  static Comparison Of(const Trials& trials, const Results& actual, const Results& expected,
                       const AccuracyLimit& limit);

  bool agrees = true;
  // A table with a header: a row for each output of each trial.
  std::vector<std::vector<std::string>> rows;
  // Outputs whose comparison proves little.
  std::vector<std::string> warnings;
};

// Puts an error in place of each trial in which a second run of the source, `again`, differs.
void DropUnsteady(const Results& again, std::optional<double> tolerance, Results& expected);
bool IsUnsteady(const absl::StatusOr<NamedTensors>& result);

}  // namespace kerf::cli
