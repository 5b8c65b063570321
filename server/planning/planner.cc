#include "server/planning/planner.h"

#include "base/status.h"
#include "kerf/v1/compiler.pb.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/tracing/span.h"

namespace kerf {

absl::StatusOr<worker::v1::Response> Planner::Plan(const v1::TransformRequest& request,
                                                   const std::string& tenant,
                                                   const Cancelled& cancelled) {
  KERF_ASSIGN_OR_RETURN(const Semaphore::Permit turn, tracing::Traced("queue", [&] {
                          return transforms_.Acquire(tenant, cancelled);
                        }));
  worker::v1::Request call;
  call.set_plan(request.SerializeAsString());
  const auto plan = [&] { return pool_.Call(call, cancelled); };
  absl::StatusOr<worker::v1::Response> answer = tracing::Traced("plan", plan);
  if (absl::IsAborted(answer.status())) {
    call.set_dry_runs(true);
    answer = tracing::Traced("plan", plan);
  }
  const bool crashed = absl::IsAborted(answer.status());
  if (crashed || absl::IsDeadlineExceeded(answer.status())) {
    return Error(crashed ? absl::StatusCode::kInternal : absl::StatusCode::kDeadlineExceeded,
                 "the model could not be planned: %s; check that it is valid, and that planning it "
                 "fits limits.compile_seconds and limits.compile_memory_bytes",
                 answer.status().message());
  }
  KERF_RETURN_IF_ERROR(answer.status());
  for (const auto& [pass, seconds] : answer->pass_seconds()) metrics_.ObservePass(pass, seconds);
  return answer;
}

}  // namespace kerf
