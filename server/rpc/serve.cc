#include "server/rpc/serve.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "base/text.h"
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

// Counts on from a random start, so that replicas' ids differ.
std::string NextRequestId() {
  static std::atomic<uint64_t> next = [] {
    std::random_device random;
    return std::uniform_int_distribution<uint64_t>()(random);
  }();
  return absl::StrFormat("%016x", next++);
}

// `tenant` is read after the call.
absl::Status Observe(Service& service, const Arrival& arrival, const std::string& tenant,
                     const std::function<absl::Status()>& call) {
  const Stopwatch watch;
  absl::Status status = RunWithoutThrowing(call);
  const double seconds = watch.seconds();
  service.metrics.CountCall(arrival.method, status.code(), seconds);
  // A line for each run would add a good part to the time of a small one.
  if (status.ok() && arrival.method == "ModelInfer" && !service.config.log_runs) return status;
  const std::string id = NextRequestId();
  Log("call", {{"request", id},
               {"method", std::string(arrival.method)},
               {"tenant", tenant},
               {"affinity", PercentDecode(arrival.affinity)},
               {"seconds", absl::StrFormat("%.6f", seconds)},
               {"status", status.ToString()}});
  if (status.ok()) return status;
  std::string message(status.message());
  if (message.size() > kMaxErrorBytes)
    message = Printable(message.substr(0, kMaxErrorBytes)) + "...";
  // Inside a command, there is no log to look the id up in.
  if (!service.embedded) absl::StrAppend(&message, " (request ", id, ")");
  return {status.code(), message};
}

}  // namespace

absl::Status Serve(Service& service, std::string_view method,
                   const std::function<absl::Status()>& call) {
  return Observe(service, {.method = method}, "", call);
}

absl::Status Serve(Service& service, const Arrival& arrival,
                   const std::function<absl::Status(const Call&)>& call) {
  Caller caller;
  return Observe(service, arrival, caller.tenant, [&] {
    KERF_ASSIGN_OR_RETURN(caller, service.access.Admit(arrival.authorization, arrival.needs));
    KERF_ASSIGN_OR_RETURN(const Gate::Ticket ticket, service.calls.Enter(nullptr));
    KERF_ASSIGN_OR_RETURN(Catalog* const catalog, service.CatalogOf(caller.tenant));
    return call({service, *catalog, caller.rights, arrival.cancelled});
  });
}

}  // namespace kerf::calls
