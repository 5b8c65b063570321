#include "server/runtime/graph_cache.h"

#include <algorithm>
#include <future>
#include <thread>
#include <unordered_set>

#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/without_throwing.h"

namespace kerf {
namespace {

absl::Status GaveUp() {
  return absl::CancelledError("the call ended while its graph was compiling");
}

absl::Status NoRoom(int64_t wanted, int64_t taken, int64_t budget, std::string_view whose) {
  return reason::With(
      reason::kNoRoom,
      Error(absl::StatusCode::kResourceExhausted,
            "the graph needs %s, and graphs that are leased or running take %s of the %s for %s",
            FormatBytes(wanted), FormatBytes(taken), FormatBytes(budget), whose));
}

}  // namespace

GraphCache::Handle GraphCache::Find(const GraphKey& key) {
  Handle graph;
  {
    const MutexLock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    NoteUse(found->second);
    graph = found->second.graph;
  }
  if (graph == nullptr || graph->IsUsable()) return graph;
  Unload(key, graph);
  return nullptr;
}

void GraphCache::Unload(const GraphKey& key, const Handle& graph) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.graph != graph) return;
  found->second.graph = nullptr;
  EraseIfEmpty(found);
}

void GraphCache::Load(const GraphKey& key, Loader loader, Waiter waiter) {
  absl::StatusOr<Handle> answer;
  {
    const MutexLock lock(mutex_);
    const auto entry = FindOrAdd(key);
    answer = entry->second.graph;
    try {
      if (*answer == nullptr) {
        if (!entry->second.loading) {
          std::thread(&GraphCache::RunLoader, this, key, std::move(loader)).detach();
          entry->second.loading = true;
          ++loaders_;
        }
        waiters_[key].push_back(std::move(waiter));
        return;
      }
    } catch (const std::system_error&) {
      answer = absl::ResourceExhaustedError("the server is out of threads");
      EraseIfEmpty(entry);
    }
  }
  waiter.done(std::move(answer));
}

absl::Status GraphCache::LoadAndWait(const GraphKey& key, Loader loader,
                                     const Cancelled& cancelled) {
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> loaded = promise->get_future();
  const auto done = [promise](absl::StatusOr<Handle> graph) {
    absl::Status status = graph.status();
    graph = nullptr;  // The caller may count on its being evictable.
    promise->set_value(std::move(status));
  };
  Load(key, std::move(loader), {.done = done});
  while (loaded.wait_for(kCancelPollInterval) != std::future_status::ready) {
    if (IsSet(cancelled)) return GaveUp();
  }
  return loaded.get();
}

void GraphCache::RunLoader(const GraphKey& key, Loader loader) {
  {
    absl::StatusOr<Handle> graph = WithoutThrowing([&] {
      return std::exchange(loader, nullptr)(std::bind_front(&GraphCache::Reserve, this, key));
    });
    std::vector<Waiter> waiters;
    {
      const MutexLock lock(mutex_);
      const auto entry = entries_.find(key);
      entry->second.loading = false;
      entry->second.graph = graph.value_or(nullptr);
      NoteUse(entry->second);
      EraseIfEmpty(entry);
      if (auto waiting = waiters_.extract(key)) waiters = std::move(waiting.mapped());
    }
    for (size_t i = 0; i + 1 < waiters.size(); ++i) waiters[i].done(graph);
    if (!waiters.empty()) waiters.back().done(std::move(graph));
  }
  const MutexLock lock(mutex_);
  --loaders_;
  loader_ended_.notify_all();
}

void GraphCache::DropCancelledWaiters() {
  std::vector<Waiter> dropped;
  {
    const MutexLock lock(mutex_);
    for (auto& [key, waiters] : waiters_) {
      const auto gone = std::ranges::stable_partition(
          waiters, [](const Waiter& waiter) { return !IsSet(waiter.cancelled); });
      std::ranges::move(gone, std::back_inserter(dropped));
      waiters.erase(gone.begin(), gone.end());
    }
  }
  for (const Waiter& waiter : dropped) waiter.done(GaveUp());
}

void GraphCache::WaitForLoads() {
  const MutexLock lock(mutex_);
  while (loaders_ > 0) loader_ended_.wait(mutex_);
}

absl::Status GraphCache::Reserve(const GraphKey& key, const MemoryUse& memory) {
  Freed freed;
  const MutexLock lock(mutex_);
  auto& ours = *entries_.find(key);
  Count(ours, -1);
  const int64_t before = bytes_;
  ours.second.memory = memory;
  Count(ours, 1);
  const int64_t wanted = bytes_ - before;
  const std::vector<Entries::pointer> victims = UncountVictims(key.tenant);
  absl::Status status;
  if (bytes_ > budget_.standard) {
    status = NoRoom(wanted, bytes_ - wanted, budget_.standard, "all (limits.graph_memory_bytes)");
  } else if (const int64_t own = accounts_[key.tenant].bytes; own > budget_.Of(key.tenant)) {
    status = NoRoom(wanted, own - wanted, budget_.Of(key.tenant),
                    "this tenant (its graph_memory_bytes)");
  }
  if (!status.ok()) {
    for (auto* const victim : victims) Count(*victim, 1);
    Count(ours, -1);
    ours.second.memory.clear();
    return status;
  }
  for (auto* const victim : victims) {
    freed.push_back(std::move(victim->second.graph));
    Erase(entries_.find(victim->first));
  }
  evictions_ += std::ssize(victims);
  return absl::OkStatus();
}

// A tenant that is over its own budget gives up its own graphs. Then anyone's make room.
std::vector<GraphCache::Entries::pointer> GraphCache::UncountVictims(const std::string& tenant) {
  const Account& account = accounts_[tenant];
  const int64_t own_budget = budget_.Of(tenant);
  std::vector<Entries::pointer> victims;
  for (auto* const entry : use_order_) {
    if (own_budget >= budget_.standard || account.bytes <= own_budget) break;
    if (entry->first.tenant == tenant && !entry->second.is_in_use())
      Count(*victims.emplace_back(entry), -1);
  }
  const std::unordered_set<Entries::pointer> own(victims.begin(), victims.end());
  for (auto* const entry : use_order_) {
    if (bytes_ <= budget_.standard) break;
    if (!own.contains(entry) && !entry->second.is_in_use()) Count(*victims.emplace_back(entry), -1);
  }
  return victims;
}

void GraphCache::Count(const Entries::value_type& entry, int users) {
  Account& account = accounts_[entry.first.tenant];
  const int64_t before = account.bytes;
  for (const auto& [name, bytes] : entry.second.memory) {
    const auto [count, is_new] = account.users.try_emplace(name);
    if (is_new) account.bytes += bytes;
    count->second += users;
    if (count->second > 0) continue;
    account.bytes -= bytes;
    account.users.erase(count);
  }
  bytes_ += account.bytes - before;
}

void GraphCache::EraseIfEmpty(Entries::iterator entry) {
  if (entry->second.graph != nullptr || entry->second.is_in_use()) return;
  Count(*entry, -1);
  Erase(entry);
}

GraphCache::Entries::iterator GraphCache::FindOrAdd(const GraphKey& key) {
  const auto [entry, is_new] = entries_.try_emplace(key);
  if (is_new) entry->second.place = use_order_.insert(use_order_.end(), &*entry);
  return entry;
}

void GraphCache::NoteUse(const Entry& entry) {
  use_order_.splice(use_order_.end(), use_order_, entry.place);
}

void GraphCache::Erase(Entries::iterator entry) {
  use_order_.erase(entry->second.place);
  entries_.erase(entry);
}

GraphCache::Lease GraphCache::TakeLease(const GraphKey& key) {
  const MutexLock lock(mutex_);
  ++FindOrAdd(key)->second.leases;
  return {this, {key}};
}

void GraphCache::EndLease(const GraphKey& key) {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(key);
  --entry->second.leases;
  NoteUse(entry->second);
  EraseIfEmpty(entry);
}

void GraphCache::Discard(const GraphKey& key) {
  Handle freed;
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.is_in_use()) return;
  freed = std::exchange(found->second.graph, nullptr);
  EraseIfEmpty(found);
}

void GraphCache::DiscardUnusable() {
  // A graph at a time, so that no run waits for all of them.
  for (std::optional<GraphKey> last;;) {
    Handle freed;
    // Asked under the lock, since a handle that is out would keep its graph from being evicted.
    const MutexLock lock(mutex_);
    const auto entry = last ? entries_.upper_bound(*last) : entries_.begin();
    if (entry == entries_.end()) return;
    last = entry->first;
    if (entry->second.graph == nullptr || entry->second.graph->IsUsable()) continue;
    freed = std::exchange(entry->second.graph, nullptr);
    EraseIfEmpty(entry);
  }
}

GraphCache::State GraphCache::StateOf(const GraphKey& key) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return {};
  const Entry& entry = found->second;
  State state{entry.graph != nullptr, entry.leases};
  if (!state.loaded) return state;
  for (const auto& [name, bytes] : entry.memory) state.bytes += bytes;
  state.provider_nodes = entry.graph->provider_nodes;
  return state;
}

int64_t GraphCache::SharedBytes(std::span<const GraphKey> keys) const {
  int64_t shared = 0;
  std::unordered_set<std::string> seen;
  for (const GraphKey& key : keys) {
    const MutexLock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end() || found->second.graph == nullptr) continue;
    for (const auto& [name, bytes] : found->second.memory)
      shared += seen.insert(name).second ? 0 : bytes;
  }
  return shared;
}

GraphCache::Totals GraphCache::totals() const {
  const MutexLock lock(mutex_);
  Totals totals{.bytes = bytes_, .evictions = evictions_};
  for (const auto& [key, entry] : entries_) {
    totals.graphs += entry.graph != nullptr ? 1 : 0;
    totals.leases += entry.leases;
  }
  return totals;
}

}  // namespace kerf
