#include "client/transport/fork_locks.h"

#include <pthread.h>

#include <type_traits>

namespace kerf::transport {

static_assert(std::is_trivially_destructible_v<Mutex>, "our threads outlive the exit handlers");
constinit Mutex pool_mutex;
constinit Mutex lease_mutex;
constinit Mutex openssl_mutex;

namespace {

void LockAll() KERF_THREAD_ANNOTATION(no_thread_safety_analysis) {
  pool_mutex.lock();
  openssl_mutex.lock();
  lease_mutex.lock();
}

void UnlockAll() KERF_THREAD_ANNOTATION(no_thread_safety_analysis) {
  lease_mutex.unlock();
  openssl_mutex.unlock();
  pool_mutex.unlock();
}

// At load time, so that in a child this runs before our other handlers.
[[maybe_unused]] const int kRegistered = pthread_atfork(LockAll, UnlockAll, UnlockAll);

}  // namespace
}  // namespace kerf::transport
