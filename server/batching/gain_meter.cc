#include "server/batching/gain_meter.h"

#include <algorithm>

namespace kerf {
namespace {

constexpr int kLeastRuns = 8;
constexpr double kMemory = 0.9;
// A joined run makes its first request wait for its last, so it has to save something. The gap
// keeps noise from flipping the decision.
constexpr double kCostToStop = 0.97;
constexpr double kCostToResume = 0.85;
// How often a run goes the other way: until there are enough of both, and afterwards.
constexpr int kFirstInterval = 8;
constexpr int kLaterInterval = 64;

}  // namespace

bool GainMeter::HasEnoughRuns() const {
  return joined_.runs >= kLeastRuns && apart_.runs >= kLeastRuns;
}

bool GainMeter::ShouldJoin() {
  const MutexLock lock(mutex_);
  if (++since_trial_ < (HasEnoughRuns() || !is_joining_ ? kLaterInterval : kFirstInterval))
    return is_joining_;
  since_trial_ = 0;
  return !is_joining_;
}

bool GainMeter::Observe(bool joined, double seconds, int64_t work) {
  const MutexLock lock(mutex_);
  Cost& cost = joined ? joined_ : apart_;
  cost = {(kMemory * cost.seconds) + seconds, (kMemory * cost.work) + static_cast<double>(work),
          std::min(cost.runs + 1, kLeastRuns)};
  if (!HasEnoughRuns()) return false;
  const bool gains = joined_.seconds * apart_.work <
                     (is_joining_ ? kCostToStop : kCostToResume) * apart_.seconds * joined_.work;
  if (gains == is_joining_) return false;
  is_joining_ = gains;
  // Another number of runs now share the cores, so the old times no longer compare.
  joined_ = apart_ = {};
  return true;
}

}  // namespace kerf
