#pragma once

#include <optional>

namespace kerf::cli {

// How far a net's floating-point outputs may be from its source's. At most one is set.
struct AccuracyLimit {
  // As a share of an output's largest magnitude.
  std::optional<double> tolerance;
  // Over a whole output.
  std::optional<double> min_cosine;
};

}  // namespace kerf::cli
