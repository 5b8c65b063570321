#pragma once

#include <any>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "base/mutex.h"
#include "base/stopwatch.h"
#include "server/common/graph_key.h"
#include "server/common/tenant_limit.h"

namespace kerf {

// Decides when runs start. Each executable has a queue, and a free slot goes to the tenant with the
// fewest runs in progress, and then to its executable with the fewest.
//
// A run cannot be preempted, so slow ones could hold all slots for long. An executable with no run
// in progress may therefore start one beyond the limit, up to twice the limit, and a tenant with
// none always may.
//
// Runs that have filled the memory before carry a share of it, and start only while the shares of
// those in progress leave room.
//
// It has no thread and never blocks: a job starts on the thread that enqueues it or frees a slot.
// Thread-safe.
class Scheduler {
  struct Releaser {
    void operator()(Scheduler* scheduler) const {
      if (key) scheduler->Release(*key, memory_share);
    }
    std::optional<GraphKey> key;
    int memory_share = 0;
  };

 public:
  // A run is in progress while this lives. Must not outlive the scheduler.
  using Slot = std::unique_ptr<Scheduler, Releaser>;

  static constexpr int kWholeMemory = 1024;

  struct Job {
    GraphKey key;
    // Nothing else of its executable runs while it does.
    bool exclusive = false;
    // It has waited before, for a slot or for its graph, so a full queue does not refuse it.
    bool has_waited = false;
    Cancelled cancelled;
    // Called once, with no lock held. The errors are RESOURCE_EXHAUSTED and CANCELLED.
    std::function<void(absl::StatusOr<Slot>)> start;
    // If not 0, it gains by company, and so many runs of its executable keep the cores busy. It
    // waits while there are. With half as many, it waits if it would make a smaller run than twice
    // the last.
    int64_t filling_runs = 0;
    // For TakeWaiting.
    std::any tag;
    // Up to kWholeMemory.
    int memory_share = 0;
  };

  // Gets the tags of the first waiting jobs, in order, and returns the positions of some. It must
  // not call the scheduler.
  using Chooser = std::function<std::vector<size_t>(std::span<const std::any* const>)>;

  // `observer` hears how many seconds each job has waited.
  Scheduler(int64_t slots, TenantLimit queue, std::function<void(double)> observer = nullptr)
      : slots_(slots), queue_(std::move(queue)), observer_(std::move(observer)) {}

  void Enqueue(Job job) KERF_EXCLUDES(mutex_);
  // For a job in progress, which does the chosen ones' work too. They are never started. Returns
  // their tags, in the order chosen.
  std::vector<std::any> TakeWaiting(const GraphKey& key, const Chooser& choose)
      KERF_EXCLUDES(mutex_);
  void DropCancelled() KERF_EXCLUDES(mutex_);

  int64_t waiting() const KERF_EXCLUDES(mutex_);

 private:
  struct Waiting {
    Job job;
    Stopwatch watch;
  };

  // Those with less go first.
  struct Load {
    int64_t running = 0;
    uint64_t last_turn = 0;

    auto operator<=>(const Load&) const = default;
  };

  struct Queue {
    Load load;
    bool runs_exclusive_job = false;
    // How many jobs its last run has done.
    int64_t last_size = 0;
    std::deque<Waiting> jobs;
  };

  struct Tenant {
    Load load;
    int64_t waiting = 0;
    std::map<Digest, Queue> queues;  // Only those that have a job.
  };

  struct Candidate {
    // Takes the other's place if that should go first.
    void Consider(const Candidate& other);

    Tenant* tenant = nullptr;
    Queue* queue = nullptr;
  };

  bool MayStart(const Tenant& tenant, const Queue& queue, const Job& job) const
      KERF_REQUIRES(mutex_);
  bool IsFull(const std::string& name, const Tenant& tenant, const Queue& queue) const;
  void Occupy(Tenant& tenant, Queue& queue, const Job& job) KERF_REQUIRES(mutex_);
  std::optional<Waiting> TakeNext() KERF_EXCLUDES(mutex_);
  void Start(Job job, double waited_seconds);
  void StartAllThatMay();
  void Release(const GraphKey& key, int memory_share) KERF_EXCLUDES(mutex_);

  const int64_t slots_;
  const TenantLimit queue_;
  const std::function<void(double)> observer_;
  mutable Mutex mutex_;
  int64_t running_ KERF_GUARDED_BY(mutex_) = 0;
  int memory_taken_ KERF_GUARDED_BY(mutex_) = 0;
  uint64_t turns_ KERF_GUARDED_BY(mutex_) = 0;
  std::map<std::string, Tenant> tenants_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
