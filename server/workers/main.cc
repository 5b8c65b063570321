// kerf-worker: the process in which kerfd plans or compiles, or has a third-party backend live.

#include <malloc.h>
#include <sys/resource.h>

#include <fstream>
#include <map>

#include "backends/onnxifi/loader.h"
#include "base/files.h"
#include "base/mutex.h"
#include "base/status.h"
#include "core/model.h"
#include "server/rpc/plan.h"
#include "server/workers/protocol.h"

namespace kerf {
namespace {

using worker::v1::Request;
using worker::v1::Response;

class Worker {
 public:
  explicit Worker(absl::StatusOr<std::unique_ptr<Engine>> engine) : engine_(std::move(engine)) {}

  std::string Answer(const std::string& bytes) {
    Response response;
    absl::Status status;
    try {
      Request request;
      status = request.ParseFromString(bytes) ? Dispatch(request, response)
                                              : Invalid("the request is malformed");
      // The worker may now be idle for long.
      if (request.has_plan() || request.has_compile() || request.has_release()) malloc_trim(0);
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("out of memory");
    }
    response.set_code(status.raw_code());
    response.set_error(status.message());
    return response.SerializeAsString();
  }

 private:
  absl::Status Dispatch(const Request& request, Response& response) {
    KERF_RETURN_IF_ERROR(engine_.status());
    const Engine& engine = **engine_;
    if (request.has_plan()) return planner_.Answer(request.plan(), response);
    if (request.has_supports()) return engine.Supports(request.supports());
    if (request.has_compile()) return Compile(engine, request.compile(), response);
    if (request.has_run()) return Run(request.run(), response);
    if (request.has_release()) Release(request.release());
    if (request.has_infer_types()) {
      KERF_ASSIGN_OR_RETURN(*response.mutable_types(), engine.InferTypes(request.infer_types()));
    }
    response.set_version(engine.version());
    response.set_returns_shapes(engine.traits().returns_shapes);
    return absl::OkStatus();
  }

  absl::Status Compile(const Engine& engine, const Request::Compile& request, Response& response)
      KERF_EXCLUDES(mutex_) {
    KERF_ASSIGN_OR_RETURN(const Graph graph, ReadModel(request.model()));
    std::vector<std::unique_ptr<MappedFile>> files;
    std::vector<std::string_view> weights;
    for (const std::string& path : request.weight_paths()) {
      KERF_ASSIGN_OR_RETURN(files.emplace_back(), MappedFile::Open(path));
      weights.push_back(files.back()->bytes());
    }
    if (!request.folder().empty()) return engine.SaveArtifact(graph, weights, request.folder());
    KERF_ASSIGN_OR_RETURN(std::unique_ptr<CompiledGraph> compiled, engine.Compile(graph, weights));
    const MutexLock lock(mutex_);
    response.set_graph(++last_id_);
    graphs_[last_id_] = std::move(compiled);
    return absl::OkStatus();
  }

  absl::Status Run(const Request::Run& request, Response& response) KERF_EXCLUDES(mutex_) {
    std::shared_ptr<const CompiledGraph> graph;
    {
      const MutexLock lock(mutex_);
      const auto found = graphs_.find(request.graph());
      if (found == graphs_.end()) return absl::CancelledError("the graph was released");
      graph = found->second;
    }
    KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> inputs, DecodeTensors(request.inputs()));
    KERF_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                          graph->Run(inputs, {.max_bytes = request.max_bytes()}));
    for (const Tensor& output : outputs)
      EncodeTensor({"", output.dtype, output.dims, output.bytes}, *response.add_outputs());
    return absl::OkStatus();
  }

  void Release(uint64_t id) KERF_EXCLUDES(mutex_) {
    std::shared_ptr<const CompiledGraph> graph;  // Freed after the lock is.
    const MutexLock lock(mutex_);
    if (auto entry = graphs_.extract(id)) graph = std::move(entry.mapped());
  }

  const absl::StatusOr<std::unique_ptr<Engine>> engine_;
  calls::WorkerPlanner planner_;  // A pool gives a worker one call at a time.
  Mutex mutex_;
  uint64_t last_id_ KERF_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, std::shared_ptr<const CompiledGraph>> graphs_ KERF_GUARDED_BY(mutex_);
};

void Confine(rlim_t max_memory_bytes) {
  const rlimit memory{max_memory_bytes, max_memory_bytes};
  const rlimit no_core{0, 0};
  if (max_memory_bytes > 0) setrlimit(RLIMIT_DATA, &memory);
  setrlimit(RLIMIT_CORE, &no_core);
  // If the container runs out of memory all the same, the kernel should end this, not kerfd.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

}  // namespace
}  // namespace kerf

// The arguments are those of WorkerCommand.
// NOLINTNEXTLINE(bugprone-exception-escape): the parent reports an abort.
int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.size() != 5) return 2;
  kerf::Confine(std::stoull(arguments[4]));
  const auto layout =
      arguments[2] == "foxi" ? kerf::onnxifi::Layout::kFoxi : kerf::onnxifi::Layout::kOnnx;
  kerf::Worker worker(kerf::onnxifi::LoadEngine("", arguments[1], layout,
                                                {.fixed_shapes = arguments[3] == "fixed"}));
  kerf::AnswerParent(std::bind_front(&kerf::Worker::Answer, &worker));
}
