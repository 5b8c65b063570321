#include "client/cli/tune/deviation.h"

#include <algorithm>
#include <cmath>

namespace kerf::cli {

Deviation Deviation::Of(const NamedTensors& actual, const NamedTensors& expected) {
  constexpr Deviation kUnlike{HUGE_VAL, -1};
  if (actual.size() != expected.size()) return kUnlike;
  Deviation worst;
  for (size_t i = 0; i < actual.size(); ++i) {
    const Tensor& got = actual[i].second;
    const Tensor& wanted = expected[i].second;
    if (got.type() != wanted.type() || (!IsFloat(wanted.dtype) && got.bytes != wanted.bytes))
      return kUnlike;
    worst.Include({RelativeError(got, wanted), Cosine(got, wanted)});
  }
  return worst;
}

void Deviation::Include(const Deviation& other) {
  error = std::max(error, other.error);
  cosine = std::min(cosine, other.cosine);
}

double Deviation::ShareOf(const AccuracyLimit& limit) const {
  // Shares are added and subtracted, so none may be infinite.
  constexpr double kMost = 1e12;
  const double used = limit.min_cosine ? 1 - cosine : error * error;
  const double allowed =
      limit.min_cosine ? 1 - *limit.min_cosine : std::pow(limit.tolerance.value_or(0), 2);
  return used <= 0 ? 0 : std::min(used / allowed, kMost);
}

}  // namespace kerf::cli
