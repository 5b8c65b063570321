#include "server/worker/programs.h"

#include "base/files.h"

namespace kerf {
namespace {

WorkerProgram Program(const Config& config, const char* role, int64_t max_memory_bytes) {
  return {{BundledFile("libexec/kerf-worker"), role, std::to_string(max_memory_bytes)},
          config.text,
          config.folder};
}

}  // namespace

WorkerProgram PooledWorker(const Config& config) {
  return Program(config, "compiler", config.limits.compile_memory_bytes);
}

WorkerProgram RunnerWorker(const Config& config, bool compiles) {
  const ServerLimits& limits = config.limits;
  const bool capped = compiles && limits.compile_memory_bytes > 0;
  WorkerProgram program = Program(
      config, "runner", capped ? limits.compile_memory_bytes + limits.graph_memory_bytes : 0);
  program.is_runner = true;
  return program;
}

}  // namespace kerf
