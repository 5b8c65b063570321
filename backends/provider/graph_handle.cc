#include "backends/provider/graph_handle.h"

namespace kerf::provider {
namespace {

constexpr size_t kKeptFailures = 64;

}  // namespace

void GraphHandle::SetIO(std::vector<Buffer> inputs, std::vector<Buffer> outputs) {
  auto io = std::make_shared<const IO>(std::move(inputs), std::move(outputs));
  const MutexLock lock(mutex_);
  io_ = std::move(io);
}

EventHandle* GraphHandle::RunAfter(Event& start) {
  std::shared_ptr<const IO> io;
  {
    const MutexLock lock(mutex_);
    io = io_;
  }
  if (!io) throw Failure(ONNXIFI_STATUS_UNIDENTIFIED_NAME, "onnxSetGraphIO was not called");
  auto done = std::make_unique<EventHandle>();
  start.WhenSignalled([runnable = runnable_, io, event = done->event] {
    event->Signal(Attempt([&] { RunInto(*runnable, io->inputs, io->outputs); }));
  });
  return done.release();
}

EventHandle* GraphHandle::RunNow(const std::vector<Buffer>& inputs,
                                 const std::vector<Buffer>& outputs) {
  const Outcome outcome = Attempt([&] { RunInto(*runnable_, inputs, outputs); });
  if (outcome.status == ONNXIFI_STATUS_SUCCESS) {
    auto done = std::make_unique<EventHandle>();
    done->event->Signal(outcome);
    return done.release();
  }
  const MutexLock lock(mutex_);
  // The oldest is used again once its caller has seen it, and many others have failed since.
  if (failures_.size() >= kKeptFailures && failures_.front().event->Rearm()) {
    failures_.splice(failures_.end(), failures_, failures_.begin());
  } else {
    failures_.emplace_back().owned_by_graph = true;
  }
  failures_.back().event->Signal(outcome);
  return &failures_.back();
}

}  // namespace kerf::provider
