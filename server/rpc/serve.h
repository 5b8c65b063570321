#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/stopwatch.h"
#include "server/rpc/calls.h"

namespace kerf::calls {

// What the transport knows of a call. The views last until it is answered.
struct Arrival {
  std::string_view method;
  Rights needs = Rights::kNone;
  std::string_view authorization;
  Cancelled cancelled;
  std::string_view affinity;
  tracing::Parent parent;
  std::string_view protocol = "grpc";
};

struct Reply {
  // An error's text fits in a header, and ends with the request id.
  absl::Status status;
  // Of the call's log line, if it has one.
  std::string request_id;
};

// What every call gets from its arrival to its answer: access, a limit, metrics, a span and a log
// line.
class CallScope {
 public:
  CallScope(Service& service, Arrival arrival);

  // Refuses a caller without the rights, or whose tenant has too many calls. Never blocks.
  absl::StatusOr<Call> Admit();
  Reply End(const absl::Status& status);

 private:
  Service& service_;
  const Arrival arrival_;
  const Stopwatch watch_;
  tracing::Span span_;
  Caller caller_;
  Semaphore::Permit permit_;
};

// All of a call that has a thread of its own.
Reply Serve(Service& service, Arrival arrival,
            const std::function<absl::Status(const Call&)>& call);

}  // namespace kerf::calls
