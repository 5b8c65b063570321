#include "server/runtime/runner.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/status.h"
#include "server/common/process_usage.h"
#include "server/worker/lane.h"

namespace kerf {
namespace {

// A backend that can stop does so between two ops.
constexpr std::chrono::milliseconds kTimeToStop(250);
// A lane keeps the pages that it has touched, so one that carried more is not used again.
constexpr uint64_t kMostKeptLaneBytes = uint64_t{64} << 20;

// Threads' stacks, kernels' scratch space and the heap's own waste are no run's tensors.
int64_t WithSlack(int64_t max_bytes) { return max_bytes + (max_bytes / 8) + (int64_t{8} << 20); }

absl::Status WriteRequest(const Runner::Job& job, Lane& lane) {
  lane.Reset();
  worker::v1::RunRequest request;
  request.set_executable(job.executable);
  request.set_max_bytes(job.max_bytes);
  request.mutable_outputs()->Assign(job.outputs.begin(), job.outputs.end());
  for (const TensorView& input : job.inputs) {
    KERF_ASSIGN_OR_RETURN(const std::span<char> room,
                          lane.Allocate(input.dtype, input.dims, *request.add_inputs()));
    if (job.write) {
      job.write(request.inputs_size() - 1, room);
    } else {
      std::ranges::copy(input.bytes.substr(0, room.size()), room.begin());
    }
  }
  return lane.Write(request);
}

absl::StatusOr<std::vector<TensorView>> OutputsOf(const worker::v1::RunResponse& response,
                                                  const Lane& lane) {
  KERF_RETURN_IF_ERROR(
      absl::Status(static_cast<absl::StatusCode>(response.code()), response.error()));
  return lane.View(response.outputs());
}

}  // namespace

Runner::Runner(std::unique_ptr<ChildProcess> process, EventLoop& loop, ExitObserver observer)
    : process_(std::move(process)), loop_(loop), observer_(std::move(observer)) {}

Runner::~Runner() = default;

absl::StatusOr<std::shared_ptr<Runner>> Runner::Adopt(std::unique_ptr<ChildProcess> process,
                                                      EventLoop& loop, ExitObserver observer) {
  std::shared_ptr<Runner> runner(new Runner(std::move(process), loop, std::move(observer)));
  const auto on_event = [weak = std::weak_ptr(runner)] {
    const std::shared_ptr<Runner> self = weak.lock();
    char byte = 0;
    if (self &&
        (recv(self->process_->control_socket(), &byte, 1, MSG_DONTWAIT) >= 0 || errno != EAGAIN))
      self->Terminate();
  };
  KERF_ASSIGN_OR_RETURN(runner->exit_watch_,
                        loop.Watch(runner->process_->control_socket(), on_event));
  return runner;
}

absl::StatusOr<worker::v1::Response> Runner::Load(worker::v1::Request& request,
                                                  std::chrono::milliseconds timeout,
                                                  const Cancelled& cancelled) {
  {
    const MutexLock lock(mutex_);
    ++loads_;
  }
  absl::StatusOr<worker::v1::Response> response = process_->Call(request, timeout, cancelled);
  if (!process_->IsAlive()) Terminate();
  mappings_changed_ = true;
  const MutexLock lock(mutex_);
  --loads_;
  loaded_since_sample_ = true;
  return response;
}

void Runner::Release(uint64_t executable) {
  if (alive_) process_->Tell({channel::Control::Kind::kRelease, executable}).IgnoreError();
}

void Runner::Dismiss() {
  alive_ = false;
  process_->Kill();
}

void Runner::ExpectMappings(int64_t change) {
  mappings_ += change;
  mappings_changed_ = true;
}

void Runner::CountMappings() {
  if (!mappings_changed_.exchange(false)) return;
  const int64_t expected = mappings_;
  mappings_ += MappingsOf(process_->pid()) - expected;
}

absl::StatusOr<std::shared_ptr<Runner::OpenLane>> Runner::TakeLane() {
  {
    const MutexLock lock(mutex_);
    if (!idle_.empty()) {
      std::shared_ptr<OpenLane> open = std::move(idle_.back());
      idle_.pop_back();
      return open;
    }
  }
  KERF_ASSIGN_OR_RETURN(auto ends, channel::SocketPair(SOCK_SEQPACKET));
  KERF_ASSIGN_OR_RETURN(const FileDescriptor memory, Lane::CreateMemory());
  auto open = std::make_shared<OpenLane>();
  KERF_ASSIGN_OR_RETURN(open->lane, Lane::Open(std::move(ends.first), memory.get()));
  const auto on_event = [runner = weak_from_this(), lane = std::weak_ptr(open)] {
    const std::shared_ptr<Runner> self = runner.lock();
    const std::shared_ptr<OpenLane> signalled = lane.lock();
    if (self && signalled) self->OnSignal(signalled);
  };
  KERF_ASSIGN_OR_RETURN(open->registration, loop_.Watch(open->lane->socket(), on_event));
  KERF_RETURN_IF_ERROR(
      process_->Tell({channel::Control::Kind::kLane}, {{ends.second.get(), memory.get()}}));
  return open;
}

void Runner::Dispatch(Job job) {
  const absl::StatusOr<std::shared_ptr<OpenLane>> open = TakeLane();
  const absl::Status written = open.ok() ? WriteRequest(job, *(*open)->lane) : open.status();
  if (written.ok()) {
    const MutexLock lock(mutex_);
    if (alive_) {
      runs_.emplace(open->get(), InProgress{*open, std::move(job)});
      for (auto& [lane, run] : runs_) run.most_runs = std::max(run.most_runs, std::ssize(runs_));
      (*open)->lane->Signal();
      return;
    }
  }
  if (!written.ok() && !absl::IsAborted(written)) {
    job.done({written});
    return;
  }
  Terminate();
  job.done({.status = absl::AbortedError(process_->Kill().description), .loss = Loss::kBystander});
}

void Runner::OnSignal(const std::shared_ptr<OpenLane>& open) {
  worker::v1::RunResponse response;
  decltype(runs_)::node_type finished;
  {
    const MutexLock lock(mutex_);
    // An idle lane hangs up when the process ends, and the control socket tells of that.
    if (!runs_.contains(open.get())) return;
    const absl::Status received = open->lane->Receive(response, /*wait=*/false);
    if (absl::IsUnavailable(received)) return;
    if (received.ok()) finished = runs_.extract(open.get());
  }
  if (!finished) {
    Terminate();
    return;
  }
  const absl::StatusOr<std::vector<TensorView>> outputs = OutputsOf(response, *open->lane);
  Outcome outcome{outputs.status(), finished.mapped().stop};
  if (outputs.ok()) outcome.outputs = *outputs;
  finished.mapped().job.done(outcome);
  if (open->lane->used_bytes() > kMostKeptLaneBytes) return;
  const MutexLock lock(mutex_);
  open->idle = {};
  if (alive_) idle_.push_back(open);
}

Runner::Stop Runner::ReasonToStop(InProgress& run, int64_t process_bytes) {
  if (IsSet(run.job.cancelled)) return Stop::kCallerLeft;
  if (run.watch.elapsed() >= run.job.timeout) return Stop::kDeadline;
  if (!run.baseline_bytes) run.baseline_bytes = process_bytes;
  const int64_t growth = process_bytes - *run.baseline_bytes;
  if (run.job.max_bytes == 0 || growth / run.most_runs <= WithSlack(run.job.max_bytes))
    return Stop::kNone;
  return run.most_runs == 1 ? Stop::kMemory : Stop::kMemoryInDoubt;
}

void Runner::EnforceLimits() {
  {
    const MutexLock lock(mutex_);
    if (runs_.empty()) return;
  }
  const int64_t bytes = MemoryUsage::Of(process_->pid()).anonymous_bytes;
  bool hangs = false;
  {
    const MutexLock lock(mutex_);
    const bool loading = std::exchange(loaded_since_sample_, false) || loads_ > 0;
    const int64_t change = bytes - std::exchange(sampled_bytes_, bytes);
    for (auto& [lane, run] : runs_) {
      if (loading && run.baseline_bytes) *run.baseline_bytes += change;
      if (run.stop != Stop::kNone) {
        run.hung = run.watch.elapsed() >= run.kill_at;
        hangs = hangs || run.hung;
      } else if (run.stop = ReasonToStop(run, bytes); run.stop != Stop::kNone) {
        run.open->lane->flags().cancelled = true;
        const auto grace = run.stop == Stop::kCallerLeft ? run.job.grace : kTimeToStop;
        run.kill_at = std::min(run.watch.elapsed() + grace, run.job.timeout + kTimeToStop);
      }
    }
  }
  if (hangs) Terminate();
}

void Runner::Terminate() {
  decltype(runs_) lost;
  {
    const MutexLock lock(mutex_);
    if (!alive_.exchange(false)) return;
    lost.swap(runs_);
    idle_.clear();
  }
  const ChildProcess::Exit exit = process_->Kill();
  const auto has_crashed = [](const auto& run) { return run.first->lane->flags().crashed.load(); };
  // A fault on another thread, such as the engine's pool, could be any run's.
  const bool is_located = std::ranges::any_of(lost, has_crashed);
  const bool hung = std::ranges::any_of(lost, [](const auto& run) { return run.second.hung; });
  if (exit.crashed) {
    observer_("crash", exit.description);
  } else if (exit.over_budget) {
    observer_("memory", exit.description);
    for (auto& [lane, run] : lost) {
      if (run.stop == Stop::kNone) run.stop = Stop::kServerMemory;
    }
  } else {
    observer_(hung ? "hang" : "signal", exit.description);
  }
  for (const auto& entry : lost) {
    const InProgress& run = entry.second;
    Loss loss = run.hung ? Loss::kHang : Loss::kBystander;
    if (exit.crashed && (!is_located || has_crashed(entry))) loss = Loss::kCrash;
    run.job.done({absl::AbortedError(exit.description), run.stop, loss, {}, lost.size()});
  }
}

void Runner::CloseLanes(std::chrono::nanoseconds idle) {
  const MutexLock lock(mutex_);
  std::erase_if(idle_, [&](const auto& open) { return open->idle.elapsed() >= idle; });
}

}  // namespace kerf
