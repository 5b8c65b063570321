#include "server/worker/backend_set.h"

#include <algorithm>

#include "backends/onnxifi/loader.h"
#include "base/status.h"

namespace kerf {

absl::StatusOr<const Engine*> BackendSet::At(size_t index) {
  const Config::Backend& backend = config_.backends.at(index);
  const MutexLock lock(mutex_);
  if (!engines_[index]) {
    KERF_ASSIGN_OR_RETURN(engines_[index],
                          onnxifi::LoadEngine(backend.name, backend.library, backend.layout,
                                              backend.traits, backend.options));
  }
  return engines_[index].get();
}

absl::StatusOr<const Engine*> BackendSet::Named(const std::string& name) {
  const auto& backends = config_.backends;
  return At(std::ranges::find(backends, name, &Config::Backend::name) - backends.begin());
}

absl::StatusOr<std::vector<const Backend*>> BackendSet::All() {
  std::vector<const Backend*> all(config_.backends.size());
  for (size_t i = 0; i < all.size(); ++i) {
    KERF_ASSIGN_OR_RETURN(all[i], At(i));
  }
  return all;
}

}  // namespace kerf
