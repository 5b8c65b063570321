#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend.h"
#include "core/base/cancel.h"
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

using Partitions = std::vector<Registration>;

absl::StatusOr<Partitions> Plan(const v1::TransformRequest& request, const Limits& limits,
                                std::span<const Backend* const> backends,
                                v1::TransformResponse& response);

// The same in a process of `pool`, which loads the backends of `config` for itself.
absl::StatusOr<Partitions> PlanInWorker(const v1::TransformRequest& request, const Config& config,
                                        WorkerPool& pool, const Cancelled& cancelled,
                                        v1::TransformResponse& response);

// That process's side.
absl::Status AnswerPlan(const worker::v1::Request_Plan& call, worker::v1::Response& answer);

}  // namespace kerf::calls
