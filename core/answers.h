#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "base/mutex.h"

namespace kerf {

// What a backend has said it can and cannot run. Nets repeat a few ops and blocks many times, and
// a fleet repeats nets. Thread-safe.
class Answers {
 public:
  // Past `max_bytes`, it starts afresh.
  explicit Answers(size_t max_bytes = size_t{8} << 20) : max_bytes_(max_bytes) {}

  std::optional<absl::Status> Find(std::string_view question) const KERF_EXCLUDES(mutex_);
  // Ignores a failure to answer, which may pass.
  void Add(std::string question, const absl::Status& answer) KERF_EXCLUDES(mutex_);

 private:
  const size_t max_bytes_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, absl::Status> answers_ KERF_GUARDED_BY(mutex_);
  size_t bytes_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
