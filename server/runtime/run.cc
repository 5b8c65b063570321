#include "server/runtime/run.h"

#include <algorithm>

#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/runtime/joined_run.h"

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
// Too short to take much memory.
constexpr std::chrono::milliseconds kLongestSmallRun(10);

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
  Scheduler::Job job{key(), alone_, has_waited_, request_.cancelled, start};
  job.memory_share = memory_share_ = runtime_.faults_.MemoryShare(key());
  if (MayBeJoined()) {
    job.tag = shared_from_this();
    if (graph_->gain.is_joining()) job.filling_runs = runtime_.options_.joining_runs;
  }
  runtime_.scheduler_.Enqueue(std::move(job));
}

bool Run::MayBeJoined() const {
  return request_.recipe && runtime_.options_.joining_runs > 0 && !alone_ && memory_share_ == 0;
}

const Batch::Member* Run::AsMember() {
  if (!is_measured_) {
    if (std::optional<Extents> extents = request_.recipe->Measure(request_.inputs))
      member_ = {request_.inputs, *std::move(extents)};
    is_measured_ = true;
  }
  return member_ ? &*member_ : nullptr;
}

bool Run::Join(Scheduler::Slot& slot) {
  std::optional<Batch> batch;
  const auto choose = [&](std::span<const std::any* const> tags) {
    const Batch::Member* own = AsMember();
    if (own == nullptr) return std::vector<size_t>();
    std::vector<const Batch::Member*> candidates;
    for (const std::any* tag : tags) {
      const auto* other = std::any_cast<std::shared_ptr<Run>>(tag);
      const bool is_alike = other != nullptr && *(*other)->request_.recipe == *request_.recipe;
      candidates.push_back(is_alike ? (*other)->AsMember() : nullptr);
    }
    const int64_t work = batch.emplace(*request_.recipe, *own).bytes();
    std::vector<size_t> chosen = batch->Fill(candidates);
    if (chosen.empty() || graph_->gain.ShouldJoin()) return chosen;
    measured_work_ = work;
    return std::vector<size_t>();
  };
  const std::vector<std::any> tags = runtime_.scheduler_.TakeWaiting(key(), choose);
  if (tags.empty() || !batch) return false;
  std::vector<std::shared_ptr<Run>> runs = {shared_from_this()};
  for (const std::any& tag : tags) runs.push_back(std::any_cast<std::shared_ptr<Run>>(tag));
  for (const auto& run : runs) run->NoteStart(runs.size(), run.get() == this);
  std::make_shared<JoinedRun>(std::move(runs), *std::move(batch), std::move(slot))->Dispatch();
  return true;
}

Runner::Job Run::NewJob() const {
  return {
      .executable = graph_->id,
      .timeout = runtime_.options_.run_timeout,
      // Killing the runner costs others, so a run that is only slow gets to end by itself.
      .grace = std::max<std::chrono::nanoseconds>(kLeastGrace, 2 * graph_->longest_run.load()),
      .max_bytes = runtime_.options_.run_memory_bytes,
  };
}

void Run::Dispatch(Scheduler::Slot slot) {
  if (!graph_->IsInItsRunner() || !CheckQuarantine().ok()) {
    slot.reset();
    Retry();
    return;
  }
  measured_work_ = 0;
  if (MayBeJoined() && Join(slot)) return;
  slot_ = std::move(slot);
  running_ = {};
  NoteStart(1, /*is_first=*/true);
  Runner::Job job = NewJob();
  job.inputs = request_.inputs;
  job.outputs = request_.outputs;
  job.cancelled = request_.cancelled;
  job.done = std::bind_front(&Run::Conclude, shared_from_this());
  // The runner may answer, and this run let go of its graph, before the call returns.
  const std::shared_ptr<Runner> runner = graph_->runner;
  runner->Dispatch(std::move(job));
}

void Run::NoteStart(size_t requests, bool is_first) const {
  if (request_.times == nullptr) return;
  *request_.times = {
      .started = std::chrono::steady_clock::now(), .requests = requests, .is_first = is_first};
}

void Run::Observe(const Runner::Outcome& outcome, const Stopwatch& running, size_t requests) const {
  const std::chrono::nanoseconds elapsed = running.elapsed();
  runtime_.metrics_.ObserveRun(running.seconds(), requests);
  if (outcome.status.ok() && elapsed > graph_->longest_run.load()) graph_->longest_run = elapsed;
}

void Run::ObserveGain(bool joined, double seconds, int64_t work) const {
  if (!graph_->gain.Observe(joined, seconds, work)) return;
  const bool is_joining = graph_->gain.is_joining();
  if (!is_joining) runtime_.metrics_.CountBatchStop();
  Log(is_joining ? "joining_resumed" : "joining_stopped",
      {{"model", request_.graph.name},
       {"tenant", key().tenant},
       {"fingerprint", key().fingerprint.Short()}});
}

void Run::Conclude(const Runner::Outcome& outcome) {
  Observe(outcome, running_, 1);
  if (measured_work_ > 0 && outcome.status.ok())
    ObserveGain(/*joined=*/false, running_.seconds(), measured_work_);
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
    std::vector<Block> outputs(outcome.outputs.size());
    std::ranges::transform(outcome.outputs, outputs.begin(), Block::Of);
    Finish(outputs);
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
    case Stop::kServerMemory:
      return JudgeLackOfMemory(static_cast<int>(outcome.runs_lost));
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

std::optional<absl::Status> Run::JudgeLackOfMemory(int runs_lost) {
  constexpr int kWhole = Scheduler::kWholeMemory;
  if (memory_share_ == kWhole && runs_lost == 1) {
    // No order of runs would have helped, so the graph's others need not take turns.
    runtime_.faults_.Ration(key(), 0);
    return absl::ResourceExhaustedError(
        "the run was ended, since the server had run out of memory (limits.memory_bytes)");
  }
  const std::chrono::nanoseconds longest = graph_->longest_run;
  const bool is_known_to_be_small = longest.count() > 0 && longest < kLongestSmallRun;
  if (is_known_to_be_small && runs_lost > 1 && ++losses_ == 1) return std::nullopt;
  if (memory_share_ == kWhole) RunAloneNext();
  // Half as many at a time, and then one, since each try costs all of a runner's graphs a load.
  const int share = memory_share_ > 0 ? kWhole : std::clamp(2 * kWhole / runs_lost, 1, kWhole);
  runtime_.faults_.Ration(key(), share);
  return std::nullopt;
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

void Run::Finish(const absl::StatusOr<std::span<const Block>>& result) {
  graph_ = nullptr;
  if (request_.times != nullptr) request_.times->ended = std::chrono::steady_clock::now();
  std::exchange(request_.done, nullptr)(result);
}

}  // namespace kerf
