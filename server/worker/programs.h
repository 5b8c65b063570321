#pragma once

#include "server/common/config.h"
#include "server/worker/child_process.h"

namespace kerf {

// kerf-worker, as a process of the pool.
WorkerProgram PooledWorker(const Config& config);
// The same as a runner. One whose backend saves no artifacts compiles too.
WorkerProgram RunnerWorker(const Config& config, bool compiles);

}  // namespace kerf
