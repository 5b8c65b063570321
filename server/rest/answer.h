#pragma once

#include "server/rest/message.h"
#include "server/service.h"

// The Open Inference Protocol over HTTP: each route goes to the call that gRPC has for it.
namespace kerf::rest {

// From the headers alone: whether the body is worth keeping. If not, Answer needs none.
bool WantsBody(const Service& service, const Request& request);

// Waits for the call. `is_too_large` means that the body has passed limits.run_bytes.
Response Answer(Service& service, Request& request, bool is_too_large);

}  // namespace kerf::rest
