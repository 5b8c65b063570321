#include "server/runtime/joined_run.h"

#include <algorithm>
#include <set>

namespace kerf {

JoinedRun::JoinedRun(std::vector<std::shared_ptr<Run>> runs, Batch batch, Scheduler::Slot slot)
    : runs_(std::move(runs)), batch_(std::move(batch)), slot_(std::move(slot)) {
  std::set<uint32_t> wanted;
  for (const auto& run : runs_)
    wanted.insert(run->request_.outputs.begin(), run->request_.outputs.end());
  outputs_.assign(wanted.begin(), wanted.end());
}

void JoinedRun::Dispatch() {
  const std::vector<TensorView> inputs = batch_.Inputs();
  Runner::Job job = runs_[0]->NewJob();
  job.inputs = inputs;
  job.write = std::bind_front(&Batch::WriteInput, &batch_);
  job.outputs = outputs_;
  job.cancelled = [this] {
    return std::ranges::all_of(runs_,
                               [](const auto& run) { return IsSet(run->request_.cancelled); });
  };
  job.done = std::bind_front(&JoinedRun::Conclude, shared_from_this());
  const std::shared_ptr<Runner> runner = runs_[0]->graph_->runner;
  runner->Dispatch(std::move(job));
}

std::vector<std::vector<Block>> JoinedRun::PartsOf(std::span<const TensorView> outputs) const {
  if (outputs.size() != outputs_.size()) return {};
  std::vector<std::vector<Block>> parts(runs_.size());
  for (size_t i = 0; i < runs_.size(); ++i) {
    for (const uint32_t position : runs_[i]->request_.outputs) {
      const TensorView& whole =
          outputs[std::ranges::lower_bound(outputs_, position) - outputs_.begin()];
      std::optional<Block> part = batch_.PartOf(i, position, whole);
      if (!part) return {};
      parts[i].push_back(*std::move(part));
    }
  }
  return parts;
}

void JoinedRun::Conclude(const Runner::Outcome& outcome) {
  const Run& first = *runs_[0];
  first.Observe(outcome, running_, runs_.size());
  std::vector<std::vector<Block>> parts;
  if (outcome.status.ok() && first.graph_->files_unchanged()) parts = PartsOf(outcome.outputs);
  const bool is_abandoned = outcome.stop == Runner::Stop::kCallerLeft;
  if (!is_abandoned)
    first.ObserveGain(/*joined=*/true, running_.seconds(), parts.empty() ? 0 : batch_.bytes());
  if (!is_abandoned && parts.empty()) first.runtime_.metrics_.CountBatchSplit();
  // As for a single run that nobody will repeat.
  if (is_abandoned && (outcome.loss == Runner::Loss::kHang || outcome.loss == Runner::Loss::kCrash))
    first.runtime_.faults_.Suspect(first.key());
  slot_.reset();
  for (size_t i = 0; i < runs_.size(); ++i) {
    Run& run = *runs_[i];
    if (!parts.empty()) {
      run.Finish(parts[i]);
    } else if (IsSet(run.request_.cancelled)) {
      run.Finish(absl::CancelledError("the caller gave up on the run"));
    } else {
      run.member_.reset();
      run.Retry();
    }
  }
}

}  // namespace kerf
