#pragma once

#include <list>
#include <memory>
#include <vector>

#include "backends/provider/buffers.h"
#include "backends/provider/event.h"
#include "backends/provider/provider.h"
#include "base/mutex.h"

namespace kerf::provider {

// What an onnxGraph points to. Runs happen on the caller's threads. Thread-safe.
class GraphHandle {
 public:
  explicit GraphHandle(std::unique_ptr<Runnable> runnable) : runnable_(std::move(runnable)) {}

  Runnable& runnable() { return *runnable_; }

  void SetIO(std::vector<Buffer> inputs, std::vector<Buffer> outputs) KERF_EXCLUDES(mutex_);
  // Runs on what SetIO last set, in the thread that signals `start`. Returns the run's event.
  EventHandle* RunAfter(Event& start) KERF_EXCLUDES(mutex_);
  // Returns the run's event, which is signalled already.
  EventHandle* RunNow(const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs)
      KERF_EXCLUDES(mutex_);

 private:
  struct IO {
    std::vector<Buffer> inputs;
    std::vector<Buffer> outputs;
  };

  std::shared_ptr<Runnable> runnable_;
  Mutex mutex_;
  std::shared_ptr<const IO> io_ KERF_GUARDED_BY(mutex_);
  // The events of failed runs, the oldest first.
  std::list<EventHandle> failures_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf::provider
