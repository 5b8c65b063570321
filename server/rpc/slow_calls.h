#pragma once

#include <functional>
#include <list>

#include "base/mutex.h"
#include "base/stopwatch.h"
#include "server/common/periodic_task.h"

namespace kerf {

// Has each call that has taken half a second to a second send its response's headers.
//
// Until nginx has those, its read timeout limits the whole call. Afterwards the timeout measures
// only silence, which kerfd's pings break. Quick calls save the extra write. Thread-safe.
class SlowCalls {
  struct Entry {
    std::function<void()> send_headers;
    Stopwatch age;
  };

 public:
  using Ticket = std::list<Entry>::iterator;

  SlowCalls();

  // `send_headers` is called at most once, and not after Remove has returned.
  Ticket Add(std::function<void()> send_headers) KERF_EXCLUDES(mutex_);
  void Remove(Ticket ticket) KERF_EXCLUDES(mutex_);

 private:
  void Announce() KERF_EXCLUDES(mutex_);

  Mutex mutex_;
  std::list<Entry> calls_ KERF_GUARDED_BY(mutex_);
  PeriodicTask announcer_;
};

}  // namespace kerf
