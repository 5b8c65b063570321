#pragma once

#include <memory>
#include <string>

#include "client/transport/connection.h"
#include "client/transport/fork_locks.h"
#include "client/transport/messages.h"
#include "client/transport/settings.h"

namespace kerf::transport {

// A graph's lease, which is held while an AcquireGraph stream is open. It keeps one stream at most,
// however many threads acquire it. Thread-safe.
class Lease {
 public:
  // `request` is a serialized AcquireGraphRequest.
  Lease(Settings settings, std::string affinity, std::string request);

  const Settings& settings() const { return settings_; }
  // As last granted, even if that stream has ended. Null before the first grant.
  std::shared_ptr<const ModelVersion> model() const KERF_EXCLUDES(lease_mutex);
  // Also lets go of a stream that has ended, so that its connection can close.
  bool CheckHeld() KERF_EXCLUDES(lease_mutex);

  // Keeps the connection of the last run open. It is not the stream's if that one is full, or has
  // been told to go away.
  void KeepOpen(std::shared_ptr<Connection> connection) KERF_EXCLUDES(lease_mutex);

  // Waits for the grant. Throws RpcError.
  void Acquire(Deadline deadline = kNoDeadline);
  // Its two halves, which do not wait. The call must not outlive this.
  std::unique_ptr<Call> StartAcquire(std::shared_ptr<Connection> connection) const;
  void FinishAcquire(std::unique_ptr<Call> call, std::string_view response)
      KERF_EXCLUDES(lease_mutex);

  // Cancels the stream, and any that is granted later. Does not wait.
  void Release() KERF_EXCLUDES(lease_mutex);

 private:
  const Settings settings_;
  const std::string affinity_;
  const std::string request_;
  // A call takes its connection's lock, so it is used and destroyed without this one.
  std::shared_ptr<const Call> stream_ KERF_GUARDED_BY(lease_mutex);
  std::shared_ptr<Connection> kept_open_ KERF_GUARDED_BY(lease_mutex);
  std::shared_ptr<const ModelVersion> model_ KERF_GUARDED_BY(lease_mutex);
  bool released_ KERF_GUARDED_BY(lease_mutex) = false;
};

}  // namespace kerf::transport
