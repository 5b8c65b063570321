#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "base/mutex.h"
#include "server/common/graph_key.h"
#include "server/common/tenant_limit.h"

namespace kerf {

// Bytes by name. A tenant's graphs that list the same name share those bytes.
using MemoryUse = std::map<std::string, int64_t>;

// An executable in memory.
class LoadedGraph {
 public:
  virtual ~LoadedGraph() = default;

  // False once it has to be loaded again.
  virtual bool IsUsable() const = 0;

  // For a backend with providers: how many nodes each took.
  std::map<std::string, int64_t> provider_nodes;
};

// The executables that are in memory, within a budget for all and one for each tenant. Thread-safe.
class GraphCache {
  struct LeaseEnder {
    void operator()(GraphCache* cache) const {
      if (key) cache->EndLease(*key);
    }
    std::optional<GraphKey> key;
  };

 public:
  // A graph is not evicted while a handle to it or a lease on its key lives. Neither may outlive
  // the cache.
  using Handle = std::shared_ptr<const LoadedGraph>;
  using Lease = std::unique_ptr<GraphCache, LeaseEnder>;

  // Takes room for a graph, in place of any that it has. The least recently used graphs make that
  // room, and the reason NO_ROOM means that those in use leave too little.
  using Admit = std::function<absl::Status(const MemoryUse&)>;
  // Must have the memory admitted before it takes it.
  using Loader = std::function<absl::StatusOr<Handle>(const Admit&)>;

  struct Waiter {
    Cancelled cancelled;
    // Called once, with no lock held.
    std::function<void(absl::StatusOr<Handle>)> done;
  };

  struct State {
    bool loaded = false;
    int leases = 0;
    // These two are for one that is loaded.
    int64_t bytes = 0;
    std::map<std::string, int64_t> provider_nodes;
  };

  struct Totals {
    int64_t graphs = 0;
    int64_t leases = 0;
    int64_t bytes = 0;
    int64_t evictions = 0;
  };

  // The standard of `budget` is for all tenants together.
  explicit GraphCache(TenantLimit budget) : budget_(std::move(budget)) {}
  ~GraphCache() { WaitForLoads(); }
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;

  // Null unless the graph is in memory and usable.
  Handle Find(const GraphKey& key) KERF_EXCLUDES(mutex_);

  // For a graph that Find did not have. Concurrent callers of one key share one load. It runs on a
  // thread of its own, and goes on when they give up. A failure goes to all of them, and is not
  // kept.
  void Load(const GraphKey& key, Loader loader, Waiter waiter) KERF_EXCLUDES(mutex_);
  // The same, for a caller that has a thread to wait on.
  absl::Status LoadAndWait(const GraphKey& key, Loader loader, const Cancelled& cancelled);
  void DropCancelledWaiters() KERF_EXCLUDES(mutex_);
  void WaitForLoads() KERF_EXCLUDES(mutex_);

  Lease TakeLease(const GraphKey& key) KERF_EXCLUDES(mutex_);
  // Frees the graph now, unless it is in use.
  void Discard(const GraphKey& key) KERF_EXCLUDES(mutex_);
  // Frees those that are not usable. One that is leased keeps its room for its next load.
  void DiscardUnusable() KERF_EXCLUDES(mutex_);

  State StateOf(const GraphKey& key) const KERF_EXCLUDES(mutex_);
  // How much more memory the graphs of `keys` would take if each mention had a copy of its own.
  int64_t SharedBytes(std::span<const GraphKey> keys) const KERF_EXCLUDES(mutex_);
  Totals totals() const KERF_EXCLUDES(mutex_);

 private:
  struct Entry;
  using UseOrder = std::list<std::pair<const GraphKey, Entry>*>;

  struct Entry {
    // New handles are only made from this one under the lock, or from one that is out already.
    bool is_in_use() const { return leases > 0 || loading || graph.use_count() > 1; }

    Handle graph;
    MemoryUse memory;
    int leases = 0;
    bool loading = false;
    UseOrder::iterator place;
  };
  using Entries = std::map<GraphKey, Entry>;

  struct Account {
    std::map<std::string, int> users;  // How many graphs list each name.
    int64_t bytes = 0;
  };

  // Freeing a graph talks to its runner, so graphs are collected in this and freed after unlocking.
  using Freed = std::vector<Handle>;

  void RunLoader(const GraphKey& key, Loader loader) KERF_EXCLUDES(mutex_);
  absl::Status Reserve(const GraphKey& key, const MemoryUse& memory) KERF_EXCLUDES(mutex_);
  std::vector<Entries::pointer> UncountVictims(const std::string& tenant) KERF_REQUIRES(mutex_);
  Entries::iterator FindOrAdd(const GraphKey& key) KERF_REQUIRES(mutex_);
  void NoteUse(const Entry& entry) KERF_REQUIRES(mutex_);
  void Erase(Entries::iterator entry) KERF_REQUIRES(mutex_);
  void Count(const Entries::value_type& entry, int users) KERF_REQUIRES(mutex_);
  void Unload(const GraphKey& key, const Handle& graph) KERF_EXCLUDES(mutex_);
  void EraseIfEmpty(Entries::iterator entry) KERF_REQUIRES(mutex_);
  void EndLease(const GraphKey& key) KERF_EXCLUDES(mutex_);

  const TenantLimit budget_;
  mutable Mutex mutex_;
  std::condition_variable_any loader_ended_;
  int loaders_ KERF_GUARDED_BY(mutex_) = 0;
  Entries entries_ KERF_GUARDED_BY(mutex_);
  UseOrder use_order_ KERF_GUARDED_BY(mutex_);  // The least recently used is first.
  std::map<GraphKey, std::vector<Waiter>> waiters_ KERF_GUARDED_BY(mutex_);
  std::map<std::string, Account> accounts_ KERF_GUARDED_BY(mutex_);  // By tenant.
  int64_t bytes_ KERF_GUARDED_BY(mutex_) = 0;
  int64_t evictions_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
