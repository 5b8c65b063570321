#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kerf/v1/compiler.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/plan.h"

namespace kerf::calls {
namespace {

// Those that decide which ops a partition has.
std::vector<std::string> CutOptions(const v1::TransformRequest& request) {
  const auto append = [](std::string* out, const v1::PositionRange& range) {
    absl::StrAppend(out, range.first(), "-", range.last());
  };
  return {"block=" + absl::StrJoin(request.blocked_positions(), ",", append),
          "block-op=" + absl::StrJoin(request.blocked_op_types(), ","),
          absl::StrCat("min-ops=", std::max<int64_t>(request.min_ops(), 1)),
          absl::StrFormat("offload=%d", request.offload()),
          absl::StrFormat("offload-lookups=%v", request.offload_lookups()),
          absl::StrFormat("adjust-batch=%v", request.adjust_batch_ops()),
          absl::StrFormat("freeze-initializers=%v", request.freeze_initializers())};
}

// A malformed ONNX model reaches libonnx's and ONNX Runtime's inference unchanged, and can crash
// them. A supervised backend, though, may only be loaded in its own process.
absl::StatusOr<Planned> PlanSafely(const Call& call, const v1::TransformRequest& request,
                                   v1::TransformResponse& response) {
  Service& service = call.service;
  KERF_ASSIGN_OR_RETURN(const Gate::Ticket turn, service.transforms.Enter(call.cancelled));
  if (request.has_onnx_model() && !service.embedded &&
      std::ranges::all_of(service.config.backends, &Config::Backend::in_process)) {
    return PlanInWorker(request, service.config, service.planners, call.cancelled, response);
  }
  return Plan(request, service.limits(), service.backends(), response);
}

}  // namespace

absl::Status Transform(const Call& call, const v1::TransformRequest& request,
                       v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(const Planned planned, PlanSafely(call, request, response));
  if (request.goal() != v1::GOAL_UNSPECIFIED) return absl::OkStatus();
  for (const auto& [pass, seconds] : planned.pass_seconds)
    call.service.metrics.ObservePass(pass, seconds);
  const bool embedded = call.service.embedded;
  if (embedded && !request.hold_weights() && !request.has_onnx_model()) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(const auto changes,
                        call.catalog.Register(planned.partitions, CutOptions(request),
                                              /*compile=*/!embedded, call.cancelled));
  for (int i = 0; i < std::ssize(changes); ++i) {
    response.mutable_report()->mutable_partitions(i)->mutable_changed()->Assign(changes[i].begin(),
                                                                                changes[i].end());
  }
  return absl::OkStatus();
}

}  // namespace kerf::calls
