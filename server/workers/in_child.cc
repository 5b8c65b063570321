#include <atomic>
#include <shared_mutex>

#include "base/status.h"
#include "core/ir/signature.h"
#include "server/log.h"
#include "server/workers/host.h"
#include "server/workers/protocol.h"

namespace kerf {
namespace {

using std::chrono::seconds;
using worker::v1::Request;
using worker::v1::Response;

absl::StatusOr<Response> Ask(WorkerProcess& process, const std::string& request, int64_t limit,
                             const Cancelled& cancelled = nullptr) {
  KERF_ASSIGN_OR_RETURN(const std::string response,
                        process.Call(request, seconds(limit), cancelled));
  return ParseResponse(response);
}

class ChildGraph final : public CompiledGraph {
 public:
  ChildGraph(std::shared_ptr<WorkerProcess> process, uint64_t id, const ServerLimits& limits)
      : process_(std::move(process)), id_(id), limits_(limits) {}
  ChildGraph(const ChildGraph&) = delete;
  ChildGraph& operator=(const ChildGraph&) = delete;

  ~ChildGraph() override {
    constexpr int64_t kSecondsToRelease = 10;
    Request request;
    request.set_release(id_);
    Ask(*process_, request.SerializeAsString(), kSecondsToRelease).IgnoreError();
  }

  absl::StatusOr<std::vector<Tensor>> Run(std::span<const TensorView> inputs,
                                          const RunControl& control) const override {
    Request request;
    request.mutable_run()->set_graph(id_);
    request.mutable_run()->set_max_bytes(control.max_bytes);
    for (const TensorView& input : inputs)
      EncodeTensor(input, *request.mutable_run()->add_inputs());
    // The backend cannot be told to stop, so only the end of its process stops a run that hangs.
    const auto overdue_at =
        std::chrono::steady_clock::now() + seconds(limits_.run_seconds) - (2 * kCancelPollInterval);
    const auto cancelled = [&] {
      return std::chrono::steady_clock::now() < overdue_at && IsSet(control.cancelled);
    };
    KERF_ASSIGN_OR_RETURN(const Response response, Ask(*process_, request.SerializeAsString(),
                                                       limits_.run_seconds, cancelled));
    KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> views, DecodeTensors(response.outputs()));
    std::vector<Tensor> outputs;
    outputs.reserve(views.size());
    for (const TensorView& view : views)
      outputs.push_back(
          {view.dtype, {view.dims.begin(), view.dims.end()}, std::string(view.bytes)});
    return outputs;
  }

 private:
  std::shared_ptr<WorkerProcess> process_;
  uint64_t id_;
  const ServerLimits& limits_;
};

class InChild final : public BackendHost, public Backend {
 public:
  InChild(const Config::Backend& backend, const ServerLimits& limits)
      : name_(backend.name),
        traits_(backend.traits),
        limits_(limits),
        command_(WorkerCommand(backend,
                               limits.compile_memory_bytes == 0
                                   ? 0
                                   : limits.compile_memory_bytes + limits.graph_memory_bytes)) {}

  absl::Status Describe() {
    Request request;
    request.set_describe(true);
    KERF_ASSIGN_OR_RETURN(const Response response, Call(request.SerializeAsString()));
    version_ = response.version();
    traits_.returns_shapes = response.returns_shapes();
    return absl::OkStatus();
  }

  const Backend& backend() const override { return *this; }
  const std::string& name() const override { return name_; }
  const std::string& version() const override { return version_; }
  const BackendTraits& traits() const override { return traits_; }
  void Stop() override { stopped_ = true; }

  absl::Status Supports(std::string_view model) const override {
    Request request;
    request.set_supports(model);
    return Call(request.SerializeAsString()).status();
  }

  absl::StatusOr<std::string> InferTypes(std::string_view model) const override {
    Request request;
    request.set_infer_types(model);
    KERF_ASSIGN_OR_RETURN(const Response response, Call(request.SerializeAsString()));
    return response.types();
  }

  absl::StatusOr<Resident> Build(const BuildJob& job) override {
    Resident resident{.memory = {{job.store.Folder(Store::kParts) / job.fingerprint.hex(),
                                  StructureBytes(job.graph) + WeightBytes(job.graph)}}};
    KERF_RETURN_IF_ERROR(job.with_weights([&](std::span<const std::string> paths) {
      std::shared_ptr<WorkerProcess> process;
      KERF_ASSIGN_OR_RETURN(const Response response,
                            Call(CompileRequest(job.graph, paths, ""), &process));
      resident.graph = std::make_unique<ChildGraph>(process, response.graph(), limits_);
      resident.is_intact = [process] { return process->IsAlive(); };
      return absl::OkStatus();
    }));
    return resident;
  }

 private:
  // When the process ends, nobody can tell which of its calls was to blame. So each tries once
  // more, alone, and only one that fails again fails for good.
  absl::StatusOr<Response> Call(const std::string& request,
                                std::shared_ptr<WorkerProcess>* answered_by = nullptr) const {
    const auto attempt = [&]() -> absl::StatusOr<Response> {
      KERF_ASSIGN_OR_RETURN(const std::shared_ptr<WorkerProcess> process, Process());
      if (answered_by != nullptr) *answered_by = process;
      return Ask(*process, request, limits_.compile_seconds, [this] { return stopped_.load(); });
    };
    {
      const std::shared_lock with_others(turns_);
      absl::StatusOr<Response> response = attempt();
      if (!absl::IsAborted(response.status())) return response;
    }
    const std::scoped_lock alone(turns_);
    return attempt();
  }

  absl::StatusOr<std::shared_ptr<WorkerProcess>> Process() const KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    if (process_ && process_->IsAlive()) return process_;
    if (process_)
      Log("backend_restarting", {{"backend", name_}, {"cause", "its process " + process_->Kill()}});
    KERF_ASSIGN_OR_RETURN(process_, WorkerProcess::Start(command_));
    return process_;
  }

  std::string name_;
  std::string version_;
  BackendTraits traits_;
  const ServerLimits& limits_;
  Command command_;
  std::atomic<bool> stopped_ = false;
  mutable std::shared_mutex turns_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<WorkerProcess> process_ KERF_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<BackendHost>> HostInChild(const Config::Backend& backend,
                                                         const ServerLimits& limits) {
  auto host = std::make_unique<InChild>(backend, limits);
  KERF_RETURN_IF_ERROR(host->Describe());
  return host;
}

}  // namespace kerf
