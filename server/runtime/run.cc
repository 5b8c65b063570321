#include "server/runtime/run.h"

#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"

namespace kerf {
namespace {

using Loss = Runner::Loss;
using Stop = Runner::Stop;

// A run that keeps losing its runner to a signal may be what the OOM killer is after.
constexpr int kLossesBeforeRunningAlone = 2;
constexpr int kMostLosses = 5;
// Including those that find the graph gone from its runner before they start.
constexpr int kMostAttempts = 20;
constexpr std::chrono::seconds kLeastGrace(1);

}  // namespace

void Run::Begin() {
  if (const absl::Status admitted = CheckQuarantine(); !admitted.ok()) {
    Finish(admitted);
    return;
  }
  if (const GraphCache::Handle graph = runtime_.Find(key())) {
    Enqueue(graph);
    return;
  }
  has_waited_ = true;
  const auto loaded = [self = shared_from_this()](const absl::StatusOr<GraphCache::Handle>& graph) {
    graph.ok() ? self->Enqueue(*graph) : self->Finish(graph.status());
  };
  runtime_.graphs_.Load(key(), runtime_.LoaderOf(request_.graph), {request_.cancelled, loaded});
}

void Run::Enqueue(const GraphCache::Handle& graph) {
  graph_ = std::static_pointer_cast<const RunnerGraph>(graph);
  const auto start = [self = shared_from_this()](absl::StatusOr<Scheduler::Slot> slot) {
    slot.ok() ? self->Dispatch(*std::move(slot)) : self->Finish(slot.status());
  };
  runtime_.scheduler_.Enqueue({key(), alone_, has_waited_, request_.cancelled, start});
}

void Run::Dispatch(Scheduler::Slot slot) {
  if (!graph_->IsInItsRunner() || !CheckQuarantine().ok()) {
    slot.reset();
    Retry();
    return;
  }
  slot_ = std::move(slot);
  running_ = {};
  // The runner may answer, and this run let go of its graph, before the call returns.
  const std::shared_ptr<Runner> runner = graph_->runner;
  runner->Dispatch({
      .executable = graph_->id,
      .inputs = request_.inputs,
      .outputs = request_.outputs,
      .timeout = runtime_.options_.run_timeout,
      // Killing the runner costs others, so a run that is only slow gets to end by itself.
      .grace = std::max<std::chrono::nanoseconds>(kLeastGrace, 2 * graph_->longest_run.load()),
      .max_bytes = runtime_.options_.run_memory_bytes,
      .cancelled = request_.cancelled,
      .done = std::bind_front(&Run::Conclude, shared_from_this()),
  });
}

void Run::Conclude(const Runner::Outcome& outcome) {
  const std::chrono::nanoseconds elapsed = running_.elapsed();
  runtime_.metrics_.ObserveRun(running_.seconds());
  if (outcome.status.ok() && elapsed > graph_->longest_run.load()) graph_->longest_run = elapsed;
  const std::optional<absl::Status> verdict = Judge(outcome);
  slot_.reset();
  if (!verdict) {
    runtime_.metrics_.CountRetriedRun();
    Retry();
  } else if (!verdict->ok()) {
    Finish(*verdict);
  } else if (outcome.outputs.size() != request_.outputs.size()) {
    Finish(absl::InternalError("the runner did not return the graph's outputs"));
  } else {
    Finish(outcome.outputs);
  }
}

std::optional<absl::Status> Run::Judge(const Runner::Outcome& outcome) {
  // Whatever it answered or did, it was not running the graph that was compiled.
  if (!graph_->files_unchanged()) return std::nullopt;
  if (outcome.status.ok()) return outcome.status;
  if (outcome.loss == Loss::kHang) runtime_.faults_.Suspect(key());
  switch (outcome.stop) {
    case Stop::kCallerLeft:
      if (outcome.loss == Loss::kCrash) runtime_.faults_.Suspect(key());
      return absl::CancelledError("the caller gave up on the run");
    case Stop::kDeadline:
      if (outcome.loss == Loss::kHang) Convict();
      return Error(absl::StatusCode::kDeadlineExceeded,
                   "the run took more than %s (limits.run_seconds)",
                   Count(runtime_.options_.run_timeout.count(), "second"));
    case Stop::kMemory:
      return OverMemory("the run needs more memory than it may have");
    case Stop::kMemoryInDoubt:
      RunAloneNext();
      return std::nullopt;
    case Stop::kNone:
      break;
  }
  if (outcome.loss != Loss::kNone) return JudgeLoss(outcome);
  if (absl::IsOutOfRange(outcome.status))
    return absl::ResourceExhaustedError(outcome.status.message());
  return absl::IsResourceExhausted(outcome.status) ? OverMemory(outcome.status.message())
                                                   : outcome.status;
}

std::optional<absl::Status> Run::JudgeLoss(const Runner::Outcome& outcome) {
  const bool crashed = outcome.loss == Loss::kCrash;
  if (!(crashed && alone_) && ++losses_ < kMostLosses) {
    if (crashed || losses_ >= kLossesBeforeRunningAlone) RunAloneNext();
    return std::nullopt;
  }
  Convict();
  return reason::With(reason::kRunnerCrashed,
                      Error(absl::StatusCode::kInternal,
                            "this request crashes model %s, also when it runs alone: its process "
                            "%s; do not send it again",
                            Quote(request_.graph.name), outcome.status.message()));
}

absl::Status Run::CheckQuarantine() const {
  const std::optional<std::chrono::seconds> left = runtime_.faults_.QuarantineLeft(key());
  if (!left) return absl::OkStatus();
  return reason::With(reason::kQuarantined,
                      Error(absl::StatusCode::kFailedPrecondition,
                            "model %s is quarantined for another %s, because its runs keep "
                            "crashing or hanging; transform it again to end that now",
                            Quote(request_.graph.name), Count(left->count(), "second")));
}

absl::Status Run::OverMemory(std::string_view cause) const {
  return Error(absl::StatusCode::kResourceExhausted,
               "%s; the limit is %s (limits.run_memory_bytes)", cause,
               FormatBytes(runtime_.options_.run_memory_bytes));
}

void Run::RunAloneNext() {
  alone_ = true;
  runtime_.faults_.Suspect(key());
}

void Run::Convict() {
  if (runtime_.faults_.Convict(key())) {
    Log("quarantined", {{"model", request_.graph.name},
                        {"tenant", key().tenant},
                        {"fingerprint", key().fingerprint.Short()}});
  }
}

void Run::Retry() {
  graph_ = nullptr;
  has_waited_ = true;
  // Its graph's probation may have ended while it waited.
  if (alone_) runtime_.faults_.Suspect(key());
  if (++attempts_ <= kMostAttempts) {
    Begin();
  } else {
    Finish(absl::UnavailableError("the graph was lost each time before the run could end"));
  }
}

void Run::Finish(const absl::StatusOr<std::span<const TensorView>>& result) {
  graph_ = nullptr;
  std::exchange(request_.done, nullptr)(result);
}

}  // namespace kerf
