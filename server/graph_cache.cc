#include "server/graph_cache.h"

namespace kerf {
namespace {

// Waiters must get an answer whatever the build does.
absl::StatusOr<GraphCache::Handle> BuildWithoutThrowing(const GraphCache::Build& build) {
  try {
    return build();
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

absl::StatusOr<GraphCache::Handle> GraphCache::GetOrBuild(const Digest& fingerprint,
                                                          const Build& build) {
  std::optional<std::promise<absl::StatusOr<Handle>>> ours;
  Pending pending;
  {
    const MutexLock lock(mutex_);
    if (const auto found = compiled_.find(fingerprint); found != compiled_.end()) {
      return found->second;
    }
    const auto [entry, is_new] = building_.try_emplace(fingerprint);
    if (is_new) entry->second = ours.emplace().get_future().share();
    pending = entry->second;
  }
  if (!ours) return pending.get();

  absl::StatusOr<Handle> result = BuildWithoutThrowing(build);
  {
    const MutexLock lock(mutex_);
    building_.erase(fingerprint);
    if (result.ok()) compiled_.emplace(fingerprint, *result);
  }
  ours->set_value(result);
  return result;
}

GraphCache::Lease GraphCache::TakeLease(const Digest& fingerprint) {
  {
    const MutexLock lock(mutex_);
    ++leases_[fingerprint];
  }
  return {this, [fingerprint](GraphCache* cache) {
            const MutexLock lock(cache->mutex_);
            if (--cache->leases_[fingerprint] == 0) cache->leases_.erase(fingerprint);
          }};
}

GraphCache::State GraphCache::StateOf(const Digest& fingerprint) const {
  const MutexLock lock(mutex_);
  const auto leases = leases_.find(fingerprint);
  return {compiled_.contains(fingerprint), leases == leases_.end() ? 0 : leases->second};
}

int GraphCache::CompiledCount() const {
  const MutexLock lock(mutex_);
  return static_cast<int>(compiled_.size());
}

int GraphCache::LeaseCount() const {
  const MutexLock lock(mutex_);
  int count = 0;
  for (const auto& [fingerprint, leases] : leases_) count += leases;
  return count;
}

}  // namespace kerf
