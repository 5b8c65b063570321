#pragma once

#include "client/cli/accuracy.h"
#include "client/cli/verify/inputs.h"

namespace kerf::cli {

// How far outputs are from the source's, at their worst.
struct Deviation {
  // Outputs that are not floats must be equal, and all must have the same shapes.
  static Deviation Of(const NamedTensors& actual, const NamedTensors& expected);

  void Include(const Deviation& other);

  // At most 1 within the limit. It grows with the square of the error, so the shares that
  // independent ops use up add up.
  double ShareOf(const AccuracyLimit& limit) const;

  double error = 0;
  double cosine = 1;
};

}  // namespace kerf::cli
