#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/batching/gain_meter.h"
#include "server/common/metrics.h"
#include "server/runtime/fault_ledger.h"
#include "server/runtime/loadable.h"
#include "server/runtime/runner.h"

namespace kerf {

// A graph's room among a runner's mappings, for as long as this lives.
class Seat {
 public:
  Seat(std::shared_ptr<Runner> runner, int64_t mappings)
      : runner(std::move(runner)), mappings_(mappings) {
    this->runner->ExpectMappings(mappings_);
  }
  ~Seat() { runner->ExpectMappings(-mappings_); }
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;

  const std::shared_ptr<Runner> runner;

 private:
  const int64_t mappings_;
};

// An executable in a runner, for as long as this lives.
class RunnerGraph final : public LoadedGraph {
 public:
  RunnerGraph(std::unique_ptr<Seat> seat, uint64_t id, std::function<bool()> files_unchanged,
              std::function<bool()> well_placed)
      : runner(seat->runner),
        id(id),
        files_unchanged(std::move(files_unchanged)),
        well_placed_(std::move(well_placed)),
        seat_(std::move(seat)) {}
  ~RunnerGraph() override { runner->Release(id); }
  RunnerGraph(const RunnerGraph&) = delete;
  RunnerGraph& operator=(const RunnerGraph&) = delete;

  bool IsUsable() const override { return IsInItsRunner() && files_unchanged(); }
  // Whether its runner lives, and is isolated if and only if it should be.
  bool IsInItsRunner() const { return runner->is_alive() && well_placed_(); }

  const std::shared_ptr<Runner> runner;
  const uint64_t id;
  const std::function<bool()> files_unchanged;
  mutable std::atomic<std::chrono::nanoseconds> longest_run;
  mutable GainMeter gain;

 private:
  const std::function<bool()> well_placed_;
  const std::unique_ptr<Seat> seat_;
};

// Starts runners, and places executables in them. A tenant's executables of one backend share a
// runner, and so its threads, unless the ledger isolates them. Each weight of each executable is a
// mapping, and Linux limits those of a process, so a full runner gets another beside it.
// Thread-safe.
class Supervisor {
 public:
  struct Backend {
    std::string name;
    WorkerProgram runner;
  };

  // The references must outlive the supervisor, and that its graphs.
  Supervisor(std::vector<Backend> backends, std::chrono::seconds load_timeout,
             int64_t most_mappings, EventLoop& loop, FaultLedger& faults, Metrics& metrics)
      : backends_(std::move(backends)),
        load_timeout_(load_timeout),
        most_mappings_(most_mappings),
        loop_(loop),
        faults_(faults),
        metrics_(metrics) {}

  // Starts a runner for the first tenant that needs one of that backend, and has it answer
  // `request`.
  absl::Status StartSpare(size_t backend, worker::v1::Request& request) KERF_EXCLUDES(mutex_);

  // A GraphCache::Loader. The result is a RunnerGraph.
  absl::StatusOr<GraphCache::Handle> Load(const Loadable& graph, const GraphCache::Admit& admit);

  // Those that live.
  std::vector<std::shared_ptr<Runner>> Runners() const KERF_EXCLUDES(mutex_);
  // Closes lanes, and ends runners without a graph, that have been so for this long.
  void Shrink(std::chrono::nanoseconds idle) KERF_EXCLUDES(mutex_);
  // Cancels the loads, now and later.
  void Stop() { stopped_ = true; }

 private:
  struct Place {
    std::string tenant;
    size_t backend;
    std::optional<Digest> only_for;
    int shard = 0;

    auto operator<=>(const Place&) const = default;
  };

  struct Placed {
    std::shared_ptr<Runner> runner;
    Stopwatch since_used;
  };

  absl::StatusOr<GraphCache::Handle> LoadFrom(const GraphFiles& files, const Loadable& graph,
                                              const GraphCache::Admit& admit);
  // In the first shard that has room.
  absl::StatusOr<std::unique_ptr<Seat>> SeatAt(Place place, int64_t mappings) KERF_EXCLUDES(mutex_);

  const std::vector<Backend> backends_;
  const std::chrono::seconds load_timeout_;
  const int64_t most_mappings_;
  EventLoop& loop_;
  FaultLedger& faults_;
  Metrics& metrics_;
  std::atomic<bool> stopped_ = false;
  mutable Mutex mutex_;
  std::map<Place, Placed> runners_ KERF_GUARDED_BY(mutex_);
  std::map<size_t, std::unique_ptr<ChildProcess>> spares_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
