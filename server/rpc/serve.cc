#include "server/rpc/serve.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/common/without_throwing.h"

namespace kerf::calls {
namespace {

// Percent-encoding can triple it, and gRPC clients start to drop headers at 8 KiB.
constexpr size_t kMaxErrorBytes = 2048;

// Counts on from a random start, so that replicas' ids differ.
std::string NextRequestId() {
  static std::atomic<uint64_t> next = [] {
    std::random_device random;
    return std::uniform_int_distribution<uint64_t>()(random);
  }();
  return absl::StrFormat("%016x", next++);
}

}  // namespace

CallScope::CallScope(Service& service, Arrival arrival)
    : service_(service), arrival_(std::move(arrival)) {
  // Probes would drown the calls.
  if (service_.tracer() == nullptr || arrival_.needs == Rights::kNone) return;
  span_ = tracing::Span(service_.tracer()->StartCall(arrival_.method, arrival_.parent));
  span_.Set("rpc.system", arrival_.protocol);
  span_.Set("rpc.method", arrival_.method);
}

absl::StatusOr<Call> CallScope::Admit() {
  KERF_ASSIGN_OR_RETURN(caller_, service_.access.Admit(arrival_.authorization, arrival_.needs));
  // An operator can still delete models.
  if (arrival_.needs != Rights::kAdmin) KERF_RETURN_IF_ERROR(service_.CheckMemory());
  Tenant& tenant = service_.TenantNamed(caller_.tenant);
  KERF_ASSIGN_OR_RETURN(permit_, tenant.calls().Acquire("", nullptr));
  span_.Set("kerf.tenant", caller_.tenant);
  return Call{service_, tenant, caller_.rights, arrival_.cancelled, span_};
}

Reply CallScope::End(const absl::Status& status) {
  permit_.reset();
  const double seconds = watch_.seconds();
  service_.metrics.CountCall(arrival_.method, status.code(), seconds);
  // A line for each run would add a good part to the time of a small one.
  const bool is_logged =
      !status.ok() || arrival_.method != "ModelInfer" || service_.config.log_runs;
  std::string id = is_logged ? NextRequestId() : "";
  span_.Set("kerf.request", id);
  span_.End(status);
  if (!is_logged) return {};
  Log("call", {{"request", id},
               {"method", std::string(arrival_.method)},
               {"tenant", caller_.tenant},
               {"affinity", PercentDecode(arrival_.affinity)},
               {"seconds", absl::StrFormat("%.6f", seconds)},
               {"status", Describe(status)}});
  if (status.ok()) return {status, std::move(id)};
  std::string message(status.message());
  if (message.size() > kMaxErrorBytes)
    message = Printable(message.substr(0, kMaxErrorBytes)) + "...";
  // Inside a command, there is no log to look the id up in.
  if (!service_.embedded) absl::StrAppend(&message, " (request ", id, ")");
  return {Reworded(status, message), std::move(id)};
}

Reply Serve(Service& service, Arrival arrival,
            const std::function<absl::Status(const Call&)>& call) {
  CallScope scope(service, std::move(arrival));
  return scope.End(WithoutThrowing([&] {
    KERF_ASSIGN_OR_RETURN(const Call admitted, scope.Admit());
    const tracing::Within within(admitted.span);
    return call(admitted);
  }));
}

}  // namespace kerf::calls
