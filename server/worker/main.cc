// kerf-worker: the process in which kerfd plans, compiles or runs.

#include <malloc.h>

#include "base/status.h"
#include "core/ir/text_form.h"
#include "core/model.h"
#include "server/planning/plan.h"
#include "server/worker/executables.h"
#include "server/worker/serve_parent.h"

namespace kerf {
namespace {

using worker::v1::Request;
using worker::v1::Response;

absl::Status Describe(BackendSet& backends, const Request::Describe& call, Response& response) {
  KERF_ASSIGN_OR_RETURN(const Engine* engine, backends.At(call.backend()));
  response.set_version(engine->version());
  response.set_saves_artifacts(engine->saves_artifacts());
  for (const Precision precision : engine->traits().precisions)
    response.add_precisions(Info(precision).name);
  if (!call.warm_up() || engine->traits().only_by_name ||
      engine->traits().format != ModelFormat::kOnnx)
    return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(const Graph graph, ParseGraph(R"(opset "" 17 input %x: float32[1]
                                                         %y: float32[1] = Relu(%x) return %y)"));
  engine->Supports(WriteModel(graph)).IgnoreError();
  return absl::OkStatus();
}

class Worker final : public ParentRequests {
 public:
  absl::Status Answer(const Request& request, Response& response) override {
    KERF_ASSIGN_OR_RETURN(BackendSet* const backends, BackendsOf(request.configuration()));
    switch (request.call_case()) {
      case Request::kDescribe:
        return Describe(*backends, request.describe(), response);
      case Request::kPlan: {
        KERF_ASSIGN_OR_RETURN(const std::vector<const Backend*> all, backends->All());
        return planning::Plan(request.plan(), backends->config().limits, all, request.dry_runs(),
                              response);
      }
      case Request::kCompile:
        return executables::Compile(*backends, request.compile(), response);
      case Request::kMeasure:
        return executables::Measure(*backends, request.measure(), response);
      case Request::kLoad:
        return loaded_.Load(*backends, request.load(), response);
      default:
        return Invalid("the request has no call");
    }
  }

  absl::Status Run(const worker::v1::RunRequest& request, std::span<const TensorView> inputs,
                   const RunControl& control, Lane& lane,
                   worker::v1::RunResponse& response) override {
    return loaded_.Run(request, inputs, control, lane, response);
  }

  void Release(uint64_t executable) override { loaded_.Release(executable); }

 private:
  absl::StatusOr<BackendSet*> BackendsOf(const Request::Configuration& configuration)
      KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    if (!backends_) {
      KERF_ASSIGN_OR_RETURN(Config config,
                            ParseConfig(configuration.text(), configuration.folder()));
      backends_ = std::make_unique<BackendSet>(std::move(config));
    }
    return backends_.get();
  }

  Mutex mutex_;
  std::unique_ptr<BackendSet> backends_ KERF_GUARDED_BY(mutex_);
  executables::Table loaded_;
};

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread yet.
void TuneMalloc(bool is_runner) {
  // By default each of many threads would keep free memory of its own.
  mallopt(M_ARENA_MAX, is_runner ? UsableCpus() : 1);
  if (is_runner) return;
  // ServeParent decides when memory goes back to the system.
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace kerf

// The arguments are its role, "compiler" or "runner", and the most memory, or 0.
// NOLINTNEXTLINE(bugprone-exception-escape): the parent reports an abort.
int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.size() != 3) return 2;
  kerf::ConfineChild(std::stoull(arguments[2]));
  kerf::TuneMalloc(arguments[1] == "runner");
  kerf::Worker worker;
  kerf::ServeParent(worker);
}
