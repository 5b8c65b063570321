#include "client/transport/lease.h"

#include <utility>

#include "client/transport/pool.h"

namespace kerf::transport {

Lease::Lease(Settings settings, std::string affinity, std::string request)
    : settings_(std::move(settings)),
      affinity_(std::move(affinity)),
      request_(std::move(request)) {}

std::shared_ptr<const ModelVersion> Lease::model() const {
  const MutexLock lock(lease_mutex);
  return model_;
}

bool Lease::CheckHeld() {
  std::shared_ptr<const Call> stream;
  {
    const MutexLock lock(lease_mutex);
    stream = stream_;
  }
  if (stream && stream->IsOpen()) return true;
  KeepOpen(nullptr);
  const MutexLock lock(lease_mutex);
  if (stream_ == stream) stream_.reset();
  return stream_ != nullptr;
}

void Lease::KeepOpen(std::shared_ptr<Connection> connection) {
  const MutexLock lock(lease_mutex);
  kept_open_.swap(connection);
}

void Lease::Acquire(Deadline deadline) {
  std::unique_ptr<Call> call = StartAcquire(SharedConnection(settings_, deadline));
  const std::string response = call->Receive(deadline);
  FinishAcquire(std::move(call), response);
}

std::unique_ptr<Call> Lease::StartAcquire(std::shared_ptr<Connection> connection) const {
  auto call = std::make_unique<Call>(std::move(connection), "/kerf.v1.CompilerService/AcquireGraph",
                                     affinity_);
  Outgoing request;
  request.Borrow(request_);
  call->Send(std::move(request), /*last=*/true);
  return call;
}

void Lease::FinishAcquire(std::unique_ptr<Call> call, std::string_view response) {
  auto model = std::make_shared<const ModelVersion>(DecodeAcquire(response));
  std::shared_ptr<const Call> stream = std::move(call);
  const MutexLock lock(lease_mutex);
  if (released_) return;
  stream_.swap(stream);
  model_.swap(model);
}

void Lease::Release() {
  KeepOpen(nullptr);
  std::shared_ptr<const Call> stream;
  const MutexLock lock(lease_mutex);
  released_ = true;
  stream_.swap(stream);
}

}  // namespace kerf::transport
