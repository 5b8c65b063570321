#pragma once

#include <memory>

#include "server/batching/batch.h"
#include "server/runtime/runtime.h"

namespace kerf {

// One request on its way: it gets its graph, waits for a slot, and goes to the graph's runner. Each
// step hands it to the next through a callback, so one thread has it at a time.
//
// With its slot, it takes along the waiting requests that it can be joined with: see joined_run.h.
//
// If the runner is lost, it starts again. A run that may have been the cause does so *alone*: in a
// runner that has only its graph, with no other run beside it. What happens there is its own doing.
//
// If the server runs out of memory, the runs that it loses start again, with fewer at a time.
class Run : public std::enable_shared_from_this<Run> {
 public:
  Run(Runtime& runtime, RunRequest request, Watchdog::Watch watch)
      : watch_(std::move(watch)), runtime_(runtime), request_(std::move(request)) {}

  void Begin();

 private:
  friend class JoinedRun;

  bool MayBeJoined() const;
  // Null if it has to run by itself.
  const Batch::Member* AsMember();
  // Returns whether it has started a joined run, which then has the slot.
  bool Join(Scheduler::Slot& slot);
  // All of a job for its graph but the tensors and the caller.
  Runner::Job NewJob() const;
  void Observe(const Runner::Outcome& outcome, const Stopwatch& running, size_t requests) const;
  void ObserveGain(bool joined, double seconds, int64_t work) const;
  void NoteStart(size_t requests, bool is_first) const;
  void Enqueue(const GraphCache::Handle& graph);
  void Dispatch(Scheduler::Slot slot);
  void Conclude(const Runner::Outcome& outcome);
  // What to tell the caller, or nothing if the run is to start again.
  std::optional<absl::Status> Judge(const Runner::Outcome& outcome);
  std::optional<absl::Status> JudgeLoss(const Runner::Outcome& outcome);
  std::optional<absl::Status> JudgeLackOfMemory(int runs_lost);
  absl::Status CheckQuarantine() const;
  absl::Status OverMemory(std::string_view cause) const;
  void RunAloneNext();
  void Convict();
  void Retry();
  void Finish(const absl::StatusOr<std::span<const Block>>& result);

  const GraphKey& key() const { return request_.graph.key; }

  Watchdog::Watch watch_;  // It ends last, since the runtime waits for it.
  Runtime& runtime_;
  RunRequest request_;
  std::shared_ptr<const RunnerGraph> graph_;
  Scheduler::Slot slot_;
  Stopwatch running_;
  bool has_waited_ = false;
  bool alone_ = false;
  // Only a run that has company is measured. It keeps no member once a joined run has failed.
  bool is_measured_ = false;
  std::optional<Batch::Member> member_;
  // Its work, if it runs apart only so that this is measured.
  int64_t measured_work_ = 0;
  int memory_share_ = 0;
  int attempts_ = 1;
  int losses_ = 0;
};

}  // namespace kerf
