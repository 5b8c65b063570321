#include "server/rpc/serve.h"

#include <chrono>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/log.h"

namespace kerf::calls {
namespace {

// Percent-encoding can triple it, and gRPC clients start to drop headers at 8 KiB.
constexpr size_t kMaxErrorBytes = 2048;

absl::Status RunWithoutThrowing(const std::function<absl::Status()>& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

absl::Status Serve(Service& service, std::string_view method,
                   const std::function<absl::Status()>& call) {
  const auto start = std::chrono::steady_clock::now();
  absl::Status status = RunWithoutThrowing(call);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  service.metrics.CountCall(method, status.code(), took.count());
  // A line for each run would cost more than a small run does.
  if (!status.ok() || method != "ModelInfer") {
    Log("call", {{"method", std::string(method)},
                 {"seconds", absl::StrFormat("%.4f", took.count())},
                 {"status", status.ToString()}});
  }
  if (status.message().size() <= kMaxErrorBytes) return status;
  return {status.code(), Printable(status.message().substr(0, kMaxErrorBytes)) + "..."};
}

absl::Status Serve(Service& service, const Arrival& arrival,
                   const std::function<absl::Status(const Call&)>& call) {
  return Serve(service, arrival.method, [&] {
    KERF_ASSIGN_OR_RETURN(const Caller caller,
                          service.access.Admit(arrival.authorization, arrival.needs));
    KERF_ASSIGN_OR_RETURN(const Gate::Ticket ticket, service.calls.Enter(nullptr));
    KERF_ASSIGN_OR_RETURN(Catalog* const catalog, service.CatalogOf(caller.tenant));
    return call({service, *catalog, caller.rights, arrival.cancelled});
  });
}

}  // namespace kerf::calls
