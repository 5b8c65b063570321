#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/cancel.h"
#include "base/mutex.h"
#include "base/stopwatch.h"
#include "server/common/periodic_task.h"
#include "server/store/bucket.h"

namespace kerf {

inline constexpr std::chrono::milliseconds kClaimLifetime = std::chrono::seconds(20);

// An object that tells other replicas that this one is doing a job. The bucket's conditional writes
// give it to one at a time. Its holder keeps rewriting it, so one that stays the same for its
// lifetime was left behind. No clocks are compared. Thread-safe.
class Claim {
 public:
  // Waits until the claim is free or left behind. `bucket` must outlive it.
  static absl::StatusOr<std::unique_ptr<Claim>> Take(Bucket& bucket, std::string key,
                                                     std::chrono::milliseconds lifetime,
                                                     const Cancelled& cancelled);
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  // If true, nobody can take it over for at least half of its lifetime.
  bool is_held() const KERF_EXCLUDES(mutex_);

 private:
  Claim(Bucket& bucket, std::string key, std::chrono::milliseconds lifetime);

  // Replaces the object that has `etag_`.
  absl::Status Write() KERF_EXCLUDES(mutex_);
  // For a write whose condition has failed. A write whose reply was lost makes its own retry fail,
  // and the next renewal. If the object is this claim's, takes its ETag and returns its contents.
  std::optional<std::string> Recognize();

  Bucket& bucket_;
  const std::string key_;
  const std::chrono::milliseconds lifetime_;
  // What the contents of each of its writes start with.
  const std::string owner_;
  // These two are the renewer's while that runs.
  std::string etag_;
  int64_t writes_ = 0;
  mutable Mutex mutex_;
  std::optional<Stopwatch> since_written_ KERF_GUARDED_BY(mutex_);
  std::unique_ptr<PeriodicTask> renewer_;
};

}  // namespace kerf
