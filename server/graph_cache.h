#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "base/cancel.h"
#include "base/digest.h"
#include "base/mutex.h"

namespace kerf {

// The places in which a graph is looked for, in order.
enum class Tier : uint8_t { kMemory, kDisk, kBucket };

// A graph in memory.
struct Resident {
  std::unique_ptr<const CompiledGraph> graph;
  // Its memory, as bytes by name. Graphs that list the same name share those bytes.
  std::map<std::string, int64_t> memory;
  // False once its process has ended, or a file that it maps has changed.
  std::function<bool()> is_intact = [] { return true; };
  // Where its artifact was found. Nothing if it was compiled.
  std::optional<Tier> found_in;
};

// The cache's lower level: compiled graphs by key, within a budget of bytes. Thread-safe.
class GraphCache {
 public:
  // A graph is not evicted while a handle to it or a lease on its key lives. Neither may outlive
  // the cache.
  using Handle = std::shared_ptr<const Resident>;
  using Lease = std::shared_ptr<void>;
  using Build = std::function<absl::StatusOr<Resident>()>;

  struct State {
    bool compiled = false;
    int leases = 0;
  };

  struct Totals {
    int64_t graphs = 0;
    int64_t leases = 0;
    int64_t bytes = 0;
    int64_t evictions = 0;
  };

  explicit GraphCache(int64_t budget) : budget_(budget) {}
  // Waits for the builds that are running.
  ~GraphCache();
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;

  // Null unless the graph is in memory and intact.
  Handle Find(const Digest& key) KERF_EXCLUDES(mutex_);

  // For a graph that Find did not have. Concurrent callers of one key share one build. It runs on a
  // thread of its own with no lock held, and goes on when they give up. A failure goes to all of
  // them, and is not kept.
  //
  // The least recently used graphs make room. RESOURCE_EXHAUSTED if those in use leave too little.
  absl::StatusOr<Handle> GetOrBuild(const Digest& key, Build build, const Cancelled& cancelled)
      KERF_EXCLUDES(mutex_);

  Lease TakeLease(const Digest& key) KERF_EXCLUDES(mutex_);
  // Frees the graph now, unless it is in use.
  void Discard(const Digest& key) KERF_EXCLUDES(mutex_);

  State StateOf(const Digest& key) const KERF_EXCLUDES(mutex_);
  // How much more memory the graphs of `keys` would take if each mention had a copy of its own.
  int64_t SharedBytes(std::span<const Digest> keys) const KERF_EXCLUDES(mutex_);
  Totals totals() const KERF_EXCLUDES(mutex_);

 private:
  using Outcome = absl::StatusOr<Handle>;
  using Entries = std::list<std::pair<Digest, Handle>>;  // The least recently used is first.
  // Freeing a graph calls into its backend, so graphs are collected here and freed after unlocking.
  struct Freed;

  void Finish(const Digest& key, Build build, std::promise<Outcome> promise) KERF_EXCLUDES(mutex_);
  absl::Status Admit(const Digest& key, const Handle& graph, Freed& freed) KERF_REQUIRES(mutex_);
  bool InUse(Entries::iterator entry) const KERF_REQUIRES(mutex_);
  void Count(const Resident& graph, int users) KERF_REQUIRES(mutex_);
  void Remove(Entries::iterator entry, Freed& freed) KERF_REQUIRES(mutex_);

  const int64_t budget_;
  mutable Mutex mutex_;
  std::condition_variable_any builder_ended_;
  int builders_ KERF_GUARDED_BY(mutex_) = 0;
  // A key is in at most one of these two.
  std::map<Digest, std::shared_future<Outcome>> building_ KERF_GUARDED_BY(mutex_);
  std::map<Digest, Entries::iterator> index_ KERF_GUARDED_BY(mutex_);
  Entries entries_ KERF_GUARDED_BY(mutex_);
  std::map<Digest, int> leases_ KERF_GUARDED_BY(mutex_);
  // How many graphs list each piece of memory, and the bytes of all pieces, each counted once.
  std::map<std::string, int> users_ KERF_GUARDED_BY(mutex_);
  int64_t bytes_ KERF_GUARDED_BY(mutex_) = 0;
  int64_t evictions_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
