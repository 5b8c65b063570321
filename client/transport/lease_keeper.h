#pragma once

#include <memory>

#include "client/transport/lease.h"
#include "client/transport/rpc_error.h"

// Acquires leases again when their streams end, so that a server that restarts does not take an
// idle session's graph for unused. Each server has one thread for that, while it has leases to
// keep. These functions are thread-safe, and never wait for the network.
namespace kerf::transport {

// Whether the same acquire could succeed later.
bool IsTransient(const RpcError& error);

// Keeps `lease` until an acquire fails with an error that is not transient. Calling it again starts
// afresh. A forked child keeps none of its parent's leases until it calls this.
void KeepLease(const std::shared_ptr<Lease>& lease);

void StopKeepingLease(const Lease& lease);

}  // namespace kerf::transport
