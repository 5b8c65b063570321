#pragma once

#include "server/common/config.h"
#include "server/common/metrics.h"
#include "server/scheduling/semaphore.h"
#include "server/worker/pool.h"

namespace kerf::v1 {
class TransformRequest;
}  // namespace kerf::v1

namespace kerf {

// Has workers plan. A malformed net reaches libonnx's and the backends' code unchanged, and can
// crash that or keep it busy. Thread-safe.
class Planner {
 public:
  // `pool` and `metrics` must outlive the planner.
  Planner(const Config& config, WorkerPool& pool, Metrics& metrics)
      : pool_(pool),
        metrics_(metrics),
        transforms_("transforms", config.limits.transforms,
                    {config.limits.queue, config.tenants.queue},
                    metrics.QueueObserver("transforms")) {}

  // See planning::Plan. Cancelling ends the work.
  absl::StatusOr<worker::v1::Response> Plan(const v1::TransformRequest& request,
                                            const std::string& tenant, const Cancelled& cancelled);

  int64_t waiting() const { return transforms_.waiting(); }

 private:
  WorkerPool& pool_;
  Metrics& metrics_;
  Semaphore transforms_;
};

}  // namespace kerf
