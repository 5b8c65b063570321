#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/onnxifi/abi.h"
#include "base/mutex.h"

namespace kerf::provider {

struct Outcome {
  onnxStatus status = ONNXIFI_STATUS_SUCCESS;
  std::string message;
};

// Runs `work`, turning what it throws into an outcome.
Outcome Attempt(const std::function<void()>& work);

// Signalled once, with an outcome. Thread-safe.
class Event {
 public:
  // False if it was signalled before. Runs the continuations on the calling thread.
  bool Signal(Outcome outcome) KERF_EXCLUDES(mutex_);
  void WhenSignalled(std::function<void()> continuation) KERF_EXCLUDES(mutex_);
  // Nothing if the time ran out first.
  std::optional<Outcome> Wait(std::chrono::milliseconds limit) KERF_EXCLUDES(mutex_);
  // Makes it unsignalled again, but only if a Wait has returned its outcome.
  bool Rearm() KERF_EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  std::condition_variable_any signalled_;
  std::optional<Outcome> outcome_ KERF_GUARDED_BY(mutex_);
  bool was_seen_ KERF_GUARDED_BY(mutex_) = false;
  std::vector<std::function<void()>> continuations_ KERF_GUARDED_BY(mutex_);
};

// What an onnxEvent points to. A pending run keeps its event alive after the caller lets go.
struct EventHandle {
  std::shared_ptr<Event> event = std::make_shared<Event>();
  // Caffe2 never releases the event of a failed run. Such an event belongs to its graph, and
  // releasing it does nothing.
  bool owned_by_graph = false;
};

}  // namespace kerf::provider
