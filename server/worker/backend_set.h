#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/engine.h"
#include "base/mutex.h"
#include "server/common/config.h"

namespace kerf {

// A worker's copies of the configured backends. Each is loaded at its first use, so a runner has
// only its own. Thread-safe.
class BackendSet {
 public:
  explicit BackendSet(Config config)
      : config_(std::move(config)), engines_(config_.backends.size()) {}

  const Config& config() const { return config_; }

  absl::StatusOr<const Engine*> At(size_t index) KERF_EXCLUDES(mutex_);
  absl::StatusOr<const Engine*> Named(const std::string& name);
  // In order of priority.
  absl::StatusOr<std::vector<const Backend*>> All();

 private:
  const Config config_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Engine>> engines_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
