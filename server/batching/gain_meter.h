#pragma once

#include <atomic>
#include <cstdint>

#include "base/mutex.h"

namespace kerf {

// Decides whether one graph's requests are joined, by what that has saved lately. Now and then it
// has a run go the other way, so that both are measured under the same load. Thread-safe.
class GainMeter {
 public:
  bool is_joining() const { return is_joining_; }

  // For a run that could be joined with others.
  bool ShouldJoin() KERF_EXCLUDES(mutex_);
  // For each such run. `work` is the size of the requests that it has answered, which is 0 if it
  // failed. Returns whether that has changed is_joining().
  bool Observe(bool joined, double seconds, int64_t work) KERF_EXCLUDES(mutex_);

 private:
  // Sums in which older runs count for less.
  struct Cost {
    double seconds = 0;
    double work = 0;
    int runs = 0;
  };

  bool HasEnoughRuns() const KERF_REQUIRES(mutex_);

  std::atomic<bool> is_joining_ = true;
  Mutex mutex_;
  Cost joined_ KERF_GUARDED_BY(mutex_);
  Cost apart_ KERF_GUARDED_BY(mutex_);
  int since_trial_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
