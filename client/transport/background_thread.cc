#include "client/transport/background_thread.h"

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace kerf::transport {

void StartBackgroundThread(const char* name, std::function<void()> work) {
  // The thread inherits this mask.
  struct BlockSignals {
    BlockSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const blocked;
  std::thread([name, work = std::move(work)] {
    pthread_setname_np(pthread_self(), name);
    work();
  }).detach();
}

}  // namespace kerf::transport
