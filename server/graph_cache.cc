#include "server/graph_cache.h"

#include <malloc.h>

#include <thread>
#include <unordered_set>

#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

// Waiters must get an answer whatever the build does.
absl::StatusOr<GraphCache::Handle> BuildWithoutThrowing(const GraphCache::Build& build) {
  try {
    KERF_ASSIGN_OR_RETURN(Resident graph, build());
    return std::make_shared<const Resident>(std::move(graph));
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

struct GraphCache::Freed {
  ~Freed() {
    if (graphs.empty()) return;
    graphs.clear();
    malloc_trim(0);  // The C library would keep the memory for itself.
  }

  std::vector<Handle> graphs;
};

GraphCache::~GraphCache() {
  const MutexLock lock(mutex_);
  while (builders_ > 0) builder_ended_.wait(mutex_);
}

GraphCache::Handle GraphCache::Find(const Digest& key) {
  Handle graph;
  {
    const MutexLock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    graph = found->second->second;
  }
  if (graph->is_intact()) return graph;
  Freed freed;
  const MutexLock lock(mutex_);
  const auto found = index_.find(key);
  if (found != index_.end() && found->second->second == graph) Remove(found->second, freed);
  return nullptr;
}

absl::StatusOr<GraphCache::Handle> GraphCache::GetOrBuild(const Digest& key, Build build,
                                                          const Cancelled& cancelled) {
  std::shared_future<Outcome> pending;
  {
    const MutexLock lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) return found->second->second;
    if (!building_.contains(key)) {
      std::promise<Outcome> promise;
      pending = promise.get_future().share();
      std::thread(&GraphCache::Finish, this, key, std::move(build), std::move(promise)).detach();
      building_.emplace(key, pending);
      ++builders_;
    }
    pending = building_.at(key);
  }
  while (pending.wait_for(kCancelPollInterval) != std::future_status::ready) {
    if (IsSet(cancelled))
      return absl::CancelledError("the call ended while its graph was compiling");
  }
  return pending.get();
}

void GraphCache::Finish(const Digest& key, Build build, std::promise<Outcome> promise) {
  {
    // Only the waiters may hold the graph when they wake, and nothing once the cache is gone.
    Freed freed;
    std::promise<Outcome> answer = std::move(promise);
    Outcome outcome = BuildWithoutThrowing(std::exchange(build, nullptr));
    const MutexLock lock(mutex_);
    building_.erase(key);
    if (outcome.ok()) {
      if (absl::Status admitted = Admit(key, *outcome, freed); !admitted.ok())
        outcome = std::move(admitted);
    }
    answer.set_value(std::move(outcome));
    answer = {};
  }
  const MutexLock lock(mutex_);
  --builders_;
  builder_ended_.notify_all();
}

absl::Status GraphCache::Admit(const Digest& key, const Handle& graph, Freed& freed) {
  const int64_t before = bytes_;
  Count(*graph, 1);
  const int64_t wanted = bytes_ - before;
  std::vector<Entries::iterator> victims;
  for (auto entry = entries_.begin(); entry != entries_.end() && bytes_ > budget_; ++entry) {
    if (!InUse(entry)) Count(*victims.emplace_back(entry)->second, -1);
  }
  const int64_t needed = bytes_;
  for (const auto victim : victims) Count(*victim->second, 1);
  if (needed > budget_) {
    Count(*graph, -1);
    freed.graphs.push_back(graph);
    return Error(absl::StatusCode::kResourceExhausted,
                 "the graph needs %s, and graphs that are leased or running take %s of the %s for "
                 "all (limits.graph_memory_bytes)",
                 FormatBytes(wanted), FormatBytes(needed - wanted), FormatBytes(budget_));
  }
  for (const auto victim : victims) Remove(victim, freed);
  evictions_ += std::ssize(victims);
  index_.emplace(key, entries_.emplace(entries_.end(), key, graph));
  return absl::OkStatus();
}

// New handles are only made from the entry's under the lock, or from one that is out already.
bool GraphCache::InUse(Entries::iterator entry) const {
  return leases_.contains(entry->first) || entry->second.use_count() > 1;
}

void GraphCache::Count(const Resident& graph, int users) {
  for (const auto& [name, bytes] : graph.memory) {
    const auto [entry, is_new] = users_.try_emplace(name);
    if (is_new) bytes_ += bytes;
    entry->second += users;
    if (entry->second > 0) continue;
    bytes_ -= bytes;
    users_.erase(entry);
  }
}

void GraphCache::Remove(Entries::iterator entry, Freed& freed) {
  Count(*freed.graphs.emplace_back(std::move(entry->second)), -1);
  index_.erase(entry->first);
  entries_.erase(entry);
}

GraphCache::Lease GraphCache::TakeLease(const Digest& key) {
  {
    const MutexLock lock(mutex_);
    ++leases_[key];
  }
  return {this, [key](GraphCache* cache) {
            const MutexLock lock(cache->mutex_);
            if (--cache->leases_[key] > 0) return;
            cache->leases_.erase(key);
            // It was in use until now.
            const auto found = cache->index_.find(key);
            if (found != cache->index_.end())
              cache->entries_.splice(cache->entries_.end(), cache->entries_, found->second);
          }};
}

void GraphCache::Discard(const Digest& key) {
  Freed freed;
  const MutexLock lock(mutex_);
  const auto found = index_.find(key);
  if (found != index_.end() && !InUse(found->second)) Remove(found->second, freed);
}

GraphCache::State GraphCache::StateOf(const Digest& key) const {
  const MutexLock lock(mutex_);
  const auto leases = leases_.find(key);
  return {index_.contains(key), leases == leases_.end() ? 0 : leases->second};
}

int64_t GraphCache::SharedBytes(std::span<const Digest> keys) const {
  const MutexLock lock(mutex_);
  std::map<const Resident*, int64_t> mentions;
  for (const Digest& key : keys) {
    if (const auto found = index_.find(key); found != index_.end())
      ++mentions[found->second->second.get()];
  }
  int64_t shared = 0;
  std::unordered_set<std::string_view> seen;
  for (const auto& [graph, count] : mentions) {
    for (const auto& [name, bytes] : graph->memory)
      shared += bytes * (seen.insert(name).second ? count - 1 : count);
  }
  return shared;
}

GraphCache::Totals GraphCache::totals() const {
  const MutexLock lock(mutex_);
  Totals totals{.graphs = std::ssize(entries_), .bytes = bytes_, .evictions = evictions_};
  for (const auto& [key, leases] : leases_) totals.leases += leases;
  return totals;
}

}  // namespace kerf
