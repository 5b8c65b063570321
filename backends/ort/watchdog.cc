#include "backends/ort/watchdog.h"

#include <thread>

#include "base/cancel.h"
#include "base/mutex.h"

namespace kerf::ort {
namespace {

struct Watchdog {
  static Watchdog& Get() {
    static auto* const kWatchdog = [] {
      auto* watchdog = new Watchdog;
      std::thread(&Watchdog::PollForever, watchdog).detach();
      return watchdog;
    }();
    return *kWatchdog;
  }

  void PollForever() KERF_EXCLUDES(mutex) {
    while (true) {
      std::this_thread::sleep_for(kCancelPollInterval);
      const MutexLock lock(mutex);
      for (const auto& poll : polls) poll();
    }
  }

  Mutex mutex;
  std::list<std::function<void()>> polls KERF_GUARDED_BY(mutex);
};

}  // namespace

Watch::Watch(std::function<void()> poll) {
  Watchdog& watchdog = Watchdog::Get();
  const MutexLock lock(watchdog.mutex);
  entry_ = watchdog.polls.insert(watchdog.polls.end(), std::move(poll));
}

Watch::~Watch() {
  Watchdog& watchdog = Watchdog::Get();
  const MutexLock lock(watchdog.mutex);
  watchdog.polls.erase(entry_);
}

}  // namespace kerf::ort
