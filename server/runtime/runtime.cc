#include "server/runtime/runtime.h"

#include "base/status.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/runtime/run.h"

namespace kerf {
namespace {

// At a few gigabytes a second, a run cannot get far past its memory in this time.
constexpr std::chrono::milliseconds kCheckInterval(10);
constexpr std::chrono::seconds kLongestIdle(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Start(Options options, Metrics& metrics) {
  KERF_ASSIGN_OR_RETURN(auto loop, EventLoop::Start(options.threads));
  return std::unique_ptr<Runtime>(new Runtime(std::move(options), std::move(loop), metrics));
}

Runtime::Runtime(Options options, std::unique_ptr<EventLoop> loop, Metrics& metrics)
    : options_(std::move(options)),
      metrics_(metrics),
      loop_(std::move(loop)),
      faults_(options_.first_quarantine),
      supervisor_(options_.backends, options_.load_timeout, options_.runner_mappings, *loop_,
                  faults_, metrics),
      graphs_(options_.graph_memory_bytes),
      scheduler_(options_.runs, options_.queue, metrics.QueueObserver("runs")),
      watchdog_(std::in_place, kCheckInterval, [this] { CheckRuns(); }) {}

Runtime::~Runtime() {
  Stop();
  watchdog_.reset();
  graphs_.WaitForLoads();
  loop_->Stop();
  for (const auto& runner : supervisor_.Runners()) runner->Dismiss();
}

absl::Status Runtime::WarmUp() {
  worker::v1::Request request;
  request.mutable_describe()->set_warm_up(true);
  return supervisor_.StartSpare(0, request);
}

void Runtime::Submit(RunRequest request) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only the destructor empties it.
  std::make_shared<Run>(*this, std::move(request), watchdog_->Begin())->Begin();
}

absl::Status Runtime::Load(const Loadable& graph, const Cancelled& cancelled) {
  if (Find(graph.key)) return absl::OkStatus();
  return graphs_.LoadAndWait(graph.key, LoaderOf(graph), cancelled);
}

GraphCache::Handle Runtime::Find(const GraphKey& key) {
  GraphCache::Handle graph = graphs_.Find(key);
  metrics_.CountLookup(Tier::kMemory, graph != nullptr);
  return graph;
}

GraphCache::Loader Runtime::LoaderOf(const Loadable& graph) {
  return std::bind_front(&Supervisor::Load, &supervisor_, graph);
}

void Runtime::CheckRuns() {
  graphs_.DropCancelledWaiters();
  scheduler_.DropCancelled();
  for (const auto& runner : supervisor_.Runners()) runner->EnforceLimits();
}

void Runtime::Maintain() {
  faults_.DropExpired();
  graphs_.DiscardUnusable();
  supervisor_.Shrink(kLongestIdle);
  for (const auto& runner : supervisor_.Runners()) runner->CountMappings();
}

void Runtime::ReadLevels(Metrics::Levels& levels) const {
  const GraphCache::Totals totals = graphs_.totals();
  levels.graphs = totals.graphs;
  levels.leases = totals.leases;
  levels.evictions = totals.evictions;
  levels.graph_bytes = totals.bytes;
  levels.memory_budget = options_.graph_memory_bytes.standard;
  levels.runners = std::ssize(supervisor_.Runners());
  levels.quarantined = faults_.quarantined();
  levels.waiting["runs"] = scheduler_.waiting();
}

}  // namespace kerf
