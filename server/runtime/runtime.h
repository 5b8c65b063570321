#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "server/batching/block.h"
#include "server/batching/recipe.h"
#include "server/common/process_usage.h"
#include "server/runtime/supervisor.h"
#include "server/runtime/watchdog.h"
#include "server/scheduling/scheduler.h"

namespace kerf {

// When a request was in its runner, in the attempt that counted.
struct RunTimes {
  std::chrono::steady_clock::time_point started;
  std::chrono::steady_clock::time_point ended;
  // How many requests that run had, and whether this was the first. 0 if it never started.
  size_t requests = 0;
  bool is_first = true;
};

struct RunRequest {
  Loadable graph;
  // In the executable's order, and checked against its signature. Their memory, and all that
  // `cancelled` uses, must last until `done` is called.
  std::vector<TensorView> inputs;
  // The positions of the outputs to return.
  std::vector<uint32_t> outputs;
  Cancelled cancelled;
  // Called once, on any thread. The outputs last for the call. It must not block.
  std::function<void(const absl::StatusOr<std::span<const Block>>&)> done;
  // If set, it may run together with others of its executable that have the same.
  std::shared_ptr<const JoinRecipe> recipe;
  // If set, it is filled before `done` is called.
  RunTimes* times = nullptr;
};

// Holds executables in runners, and runs them. Thread-safe.
class Runtime {
 public:
  struct Options {
    std::vector<Supervisor::Backend> backends;
    // How many threads take the runners' answers.
    int threads = 2;
    int64_t runs = 1;
    // How many runs of a graph whose requests are joined keep the cores busy. Further ones wait for
    // company. With 0, none is joined.
    int64_t joining_runs = 0;
    TenantLimit queue;
    TenantLimit graph_memory_bytes;
    int64_t run_memory_bytes = 0;
    std::chrono::seconds run_timeout{};
    std::chrono::seconds load_timeout{};
    std::chrono::seconds first_quarantine{};
    // Half of the limit, since it is checked before a load. A larger runner would only lose more
    // graphs at once.
    int64_t runner_mappings = std::min(MappingLimit(), kDefaultMappingLimit) / 2;
  };

  // `metrics` must outlive the runtime.
  static absl::StatusOr<std::unique_ptr<Runtime>> Start(Options options, Metrics& metrics);
  // Waits for the runs and the loads in progress.
  ~Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  // Has a runner of the first backend start up now, and not while a caller waits.
  absl::Status WarmUp();

  // Returns at once. A run whose runner is lost is started again: see run.h.
  void Submit(RunRequest request);
  // Gets it into memory, and waits for that.
  absl::Status Load(const Loadable& graph, const Cancelled& cancelled);

  // For about every second. Gives back what is idle or of no use.
  void Maintain();
  // Cancels the loads, now and later.
  void Stop() { supervisor_.Stop(); }
  void ReadLevels(Metrics::Levels& levels) const;

  GraphCache& graphs() { return graphs_; }
  FaultLedger& faults() { return faults_; }

 private:
  friend class JoinedRun;
  friend class Run;

  Runtime(Options options, std::unique_ptr<EventLoop> loop, Metrics& metrics);

  GraphCache::Handle Find(const GraphKey& key);
  GraphCache::Loader LoaderOf(const Loadable& graph);
  void CheckRuns();

  const Options options_;
  Metrics& metrics_;
  const std::unique_ptr<EventLoop> loop_;
  FaultLedger faults_;
  Supervisor supervisor_;
  GraphCache graphs_;
  Scheduler scheduler_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace kerf
