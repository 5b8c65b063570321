#pragma once

#include "base/mutex.h"

// The locks that fork() takes, so that a child finds them free and what they guard whole. None is
// held while waiting for the network. The order is: the pool's, a connection's, any other.
namespace kerf::transport {

extern Mutex pool_mutex;
// For all leases and their keepers.
extern Mutex lease_mutex;
// Held while OpenSSL may take process-wide locks of its own.
extern Mutex openssl_mutex;

}  // namespace kerf::transport
