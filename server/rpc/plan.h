#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/cancel.h"
#include "core/backend.h"
#include "core/pass_clock.h"
#include "server/config.h"
#include "server/registry.h"

namespace kerf::v1 {
class TransformRequest;
class TransformResponse;
}  // namespace kerf::v1

namespace kerf::worker::v1 {
class Request_Plan;
class Response;
}  // namespace kerf::worker::v1

namespace kerf {
class WorkerPool;
}  // namespace kerf

// The part of a Transform call that needs no store: it fills in the response, and returns the
// partitions to register.
namespace kerf::calls {

struct Planned {
  std::vector<Registration> partitions;
  // Only for a transform that returns a net with Onnxifi ops.
  PassSeconds pass_seconds;
};

absl::StatusOr<Planned> Plan(const v1::TransformRequest& request, const Limits& limits,
                             std::span<const Backend* const> backends,
                             v1::TransformResponse& response);

// The same in a process of `pool`, which loads the backends of `config` for itself.
absl::StatusOr<Planned> PlanInWorker(const v1::TransformRequest& request, const Config& config,
                                     WorkerPool& pool, const Cancelled& cancelled,
                                     v1::TransformResponse& response);

// That process's side. It keeps the backends of its first call, and so what they have answered.
class WorkerPlanner {
 public:
  absl::Status Answer(const worker::v1::Request_Plan& call, worker::v1::Response& answer);

 private:
  std::vector<std::unique_ptr<Backend>> backends_;
};

}  // namespace kerf::calls
