#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/stopwatch.h"
#include "server/runtime/event_loop.h"
#include "server/worker/child_process.h"

namespace kerf {

class Lane;

// kerfd's side of a process that holds executables and runs them. Thread-safe.
class Runner : public std::enable_shared_from_this<Runner> {
 public:
  // Why kerfd told a run to stop.
  enum class Stop : uint8_t {
    kNone,
    kCallerLeft,
    kDeadline,
    // The process grew by more than the run may take.
    kMemory,
    // Likewise, but other runs were in progress too.
    kMemoryInDoubt,
    // The server ran out of memory, and ended the process.
    kServerMemory,
  };

  // Why the process ended before it answered.
  enum class Loss : uint8_t {
    kNone,
    // It crashed, and this run may have been the cause.
    kCrash,
    // It was killed, because this run did not stop when told to.
    kHang,
    // For a reason that is not this run's.
    kBystander,
  };

  struct Outcome {
    // With a loss, its message says how the process ended.
    absl::Status status;
    Stop stop = Stop::kNone;
    Loss loss = Loss::kNone;
    std::span<const TensorView> outputs;
    // With a loss, how many runs the process had.
    size_t runs_lost = 0;
  };

  struct Job {
    uint64_t executable = 0;
    // These three need only last for the call of Dispatch.
    std::span<const TensorView> inputs;
    // If set, it gives each input's elements, in place of its view.
    std::function<void(size_t input, std::span<char> room)> write;
    std::span<const uint32_t> outputs;
    std::chrono::nanoseconds timeout{};
    // How long it may go on after its caller has left.
    std::chrono::nanoseconds grace{};
    int64_t max_bytes = 0;
    Cancelled cancelled;
    // Called once, with no lock held, and maybe before Dispatch returns.
    std::function<void(const Outcome&)> done;
  };

  // Hears how the process was lost: "crash", "hang", "memory" or "signal", and the details.
  using ExitObserver = std::function<void(std::string_view cause, const std::string& description)>;

  // `loop` must outlive the runner.
  static absl::StatusOr<std::shared_ptr<Runner>> Adopt(std::unique_ptr<ChildProcess> process,
                                                       EventLoop& loop, ExitObserver observer);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  // Fails as ChildProcess::Call does.
  absl::StatusOr<worker::v1::Response> Load(worker::v1::Request& request,
                                            std::chrono::milliseconds timeout,
                                            const Cancelled& cancelled) KERF_EXCLUDES(mutex_);
  void Release(uint64_t executable);
  // Ends the process at once, which is quicker than releasing each executable. No run may be left.
  void Dismiss();

  // How many mappings the process has: the last count, and what has been expected of it since.
  int64_t mappings() const { return mappings_; }
  void ExpectMappings(int64_t change);
  // Does nothing unless there has been a load or a change since the last count.
  void CountMappings();

  // Does not wait for the run.
  void Dispatch(Job job) KERF_EXCLUDES(mutex_);
  // For every few milliseconds while runs are in progress. Stops those that are past a limit or
  // have no caller, and kills the process if one does not stop.
  void EnforceLimits() KERF_EXCLUDES(mutex_);
  // Gives back the memory and the threads of lanes that have been idle for this long.
  void CloseLanes(std::chrono::nanoseconds idle) KERF_EXCLUDES(mutex_);

  bool is_alive() const { return alive_; }
  // For one that has ended: whether that was its own fault.
  bool crashed() { return process_->Kill().crashed; }

 private:
  struct OpenLane {
    std::unique_ptr<Lane> lane;
    EventLoop::Registration registration;
    Stopwatch idle;
  };

  struct InProgress {
    std::shared_ptr<OpenLane> open;
    Job job;
    Stopwatch watch;
    Stop stop = Stop::kNone;
    std::chrono::nanoseconds kill_at{};
    bool hung = false;
    // The process's memory when this was first looked at, and the most runs in progress since.
    std::optional<int64_t> baseline_bytes;
    int64_t most_runs = 1;
  };

  Runner(std::unique_ptr<ChildProcess> process, EventLoop& loop, ExitObserver observer);

  absl::StatusOr<std::shared_ptr<OpenLane>> TakeLane() KERF_EXCLUDES(mutex_);
  void OnSignal(const std::shared_ptr<OpenLane>& open) KERF_EXCLUDES(mutex_);
  static Stop ReasonToStop(InProgress& run, int64_t process_bytes);
  // Ends the process, unless it has ended, and all runs in progress.
  void Terminate() KERF_EXCLUDES(mutex_);

  const std::unique_ptr<ChildProcess> process_;
  EventLoop& loop_;
  const ExitObserver observer_;
  EventLoop::Registration exit_watch_;
  std::atomic<bool> alive_ = true;
  std::atomic<int64_t> mappings_ = 0;
  std::atomic<bool> mappings_changed_ = false;
  Mutex mutex_;
  std::vector<std::shared_ptr<OpenLane>> idle_ KERF_GUARDED_BY(mutex_);  // The most recent is last.
  std::map<const OpenLane*, InProgress> runs_ KERF_GUARDED_BY(mutex_);
  // What a load takes is no run's doing.
  int loads_ KERF_GUARDED_BY(mutex_) = 0;
  bool loaded_since_sample_ KERF_GUARDED_BY(mutex_) = false;
  int64_t sampled_bytes_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
