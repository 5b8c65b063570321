#include "server/runtime/supervisor.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/common/log.h"

namespace kerf {
namespace {

constexpr int kMostLoadAttempts = 5;

MemoryUse MemoryOf(const GraphKey& key, const GraphFiles& files, int64_t private_bytes) {
  MemoryUse memory = files.mapped;
  memory[absl::StrCat("private ", key.fingerprint.hex())] = private_bytes;
  return memory;
}

}  // namespace

absl::Status Supervisor::StartSpare(size_t backend, worker::v1::Request& request) {
  KERF_ASSIGN_OR_RETURN(auto process, ChildProcess::Start(backends_.at(backend).runner));
  KERF_RETURN_IF_ERROR(process->Call(request, load_timeout_).status());
  const MutexLock lock(mutex_);
  spares_[backend] = std::move(process);
  return absl::OkStatus();
}

absl::StatusOr<GraphCache::Handle> Supervisor::Load(const Loadable& graph,
                                                    const GraphCache::Admit& admit) {
  GraphCache::Handle loaded;
  KERF_RETURN_IF_ERROR(graph.obtain([&](const GraphFiles& files) {
    loaded = nullptr;
    KERF_ASSIGN_OR_RETURN(loaded, LoadFrom(files, graph, admit));
    return absl::OkStatus();
  }));
  return loaded;
}

absl::StatusOr<GraphCache::Handle> Supervisor::LoadFrom(const GraphFiles& files,
                                                        const Loadable& graph,
                                                        const GraphCache::Admit& admit) {
  const GraphKey& key = graph.key;
  KERF_RETURN_IF_ERROR(admit(MemoryOf(key, files, files.private_bytes)));
  worker::v1::Request request;
  *request.mutable_load() = files.source;
  // A first guess, which the runner's next count corrects.
  const int64_t mappings = 1 + files.source.files_size() + files.source.weight_paths_size();
  for (int attempt = 1;; ++attempt) {
    const bool isolated = faults_.IsIsolated(key);
    Place place{key.tenant, graph.backend};
    if (isolated) place.only_for = key.fingerprint;
    KERF_ASSIGN_OR_RETURN(std::unique_ptr<Seat> seat, SeatAt(place, mappings));
    const std::shared_ptr<Runner> runner = seat->runner;
    const absl::StatusOr<worker::v1::Response> response =
        runner->Load(request, load_timeout_, [this] { return stopped_.load(); });
    if (response.ok()) {
      auto loaded = std::make_shared<RunnerGraph>(
          std::move(seat), response->executable(), files.are_unchanged,
          [&faults = faults_, key, isolated] { return faults.IsIsolated(key) == isolated; });
      loaded->provider_nodes.insert(response->provider_nodes().begin(),
                                    response->provider_nodes().end());
      if (response->private_bytes() > files.private_bytes)
        KERF_RETURN_IF_ERROR(admit(MemoryOf(key, files, response->private_bytes())));
      return loaded;
    }
    // Nobody can tell whose fault a crash in a shared runner was. One in its own is.
    const bool lost = absl::IsAborted(response.status());
    const bool crashed = lost && runner->crashed();
    if (crashed || absl::IsDeadlineExceeded(response.status())) faults_.Suspect(key);
    if (!lost || (crashed && isolated) || attempt == kMostLoadAttempts) return response.status();
  }
}

absl::StatusOr<std::unique_ptr<Seat>> Supervisor::SeatAt(Place place, int64_t mappings) {
  const Backend& backend = backends_.at(place.backend);
  const auto on_exit = [&metrics = metrics_, name = backend.name, tenant = place.tenant](
                           std::string_view cause, const std::string& description) {
    metrics.CountRunnerExit(cause);
    Log("backend_restarting",
        {{"backend", name}, {"tenant", tenant}, {"cause", "its process " + description}});
  };
  const auto is_full = [&](const std::shared_ptr<Runner>& runner) {
    return runner && runner->is_alive() && runner->mappings() + mappings > most_mappings_;
  };
  const MutexLock lock(mutex_);
  while (is_full(runners_[place].runner)) ++place.shard;
  Placed& placed = runners_[place];
  placed.since_used = {};
  if (!placed.runner || !placed.runner->is_alive()) {
    std::unique_ptr<ChildProcess> process = std::move(spares_[place.backend]);
    if (!process || !process->IsAlive()) {
      KERF_ASSIGN_OR_RETURN(process, ChildProcess::Start(backend.runner));
    }
    KERF_ASSIGN_OR_RETURN(placed.runner, Runner::Adopt(std::move(process), loop_, on_exit));
  }
  return std::make_unique<Seat>(placed.runner, mappings);
}

std::vector<std::shared_ptr<Runner>> Supervisor::Runners() const {
  std::vector<std::shared_ptr<Runner>> all;
  const MutexLock lock(mutex_);
  for (const auto& [place, placed] : runners_) {
    if (placed.runner && placed.runner->is_alive()) all.push_back(placed.runner);
  }
  return all;
}

void Supervisor::Shrink(std::chrono::nanoseconds idle) {
  for (const auto& runner : Runners()) runner->CloseLanes(idle);
  std::vector<std::shared_ptr<Runner>> ending;  // After the lock is released.
  const MutexLock lock(mutex_);
  for (auto entry = runners_.begin(); entry != runners_.end();) {
    Placed& placed = entry->second;
    if (placed.runner.use_count() > 1) placed.since_used = {};
    if (placed.runner.use_count() > 1 || placed.since_used.elapsed() < idle) {
      ++entry;
    } else {
      ending.push_back(std::move(placed.runner));
      entry = runners_.erase(entry);
    }
  }
}

}  // namespace kerf
