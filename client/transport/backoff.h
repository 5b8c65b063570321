#pragma once

#include <algorithm>
#include <chrono>
#include <random>

namespace kerf::transport {

// Exponential back-off with jitter, so that a server's clients do not all come back at once.
class Backoff {
 public:
  using Duration = std::chrono::microseconds;

  Backoff(Duration initial, Duration max) : initial_(initial), max_(max), ceiling_(initial) {}

  // From half of the ceiling to all of it. The ceiling then doubles.
  Duration Next() {
    // A stored generator would give forked workers the same delays.
    std::minstd_rand random(std::chrono::steady_clock::now().time_since_epoch().count());
    random.discard(1);
    std::uniform_int_distribution<Duration::rep> delay(ceiling_.count() / 2, ceiling_.count());
    ceiling_ = std::min(2 * ceiling_, max_);
    return Duration(delay(random));
  }

  void Reset() { ceiling_ = initial_; }

 private:
  Duration initial_;
  Duration max_;
  Duration ceiling_;
};

}  // namespace kerf::transport
