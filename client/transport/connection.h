#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "client/transport/http2.h"
#include "client/transport/settings.h"
#include "client/transport/socket.h"
#include "client/transport/tls.h"

namespace kerf::transport {

// One connection to a server, shared by any number of calls and threads. Whichever caller is
// waiting reads the socket for all of them, so a lone call involves no second thread.
class Connection {
 public:
  explicit Connection(const Settings& settings, Deadline deadline = kNoDeadline);

  // Whether a new call could go through.
  bool IsUsable() KERF_EXCLUDES(mutex_);
  // Answers the server's pings and notices a hang-up while nobody is waiting. Does not block.
  void PollIfIdle() KERF_EXCLUDES(mutex_);
  // For a forked child, where the socket is the parent's and the lock may be held forever. After
  // this the connection's calls are dead, and it must never be destroyed.
  void AbandonAfterFork();

 private:
  friend class Call;
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kBufferSize = size_t{256} << 10;
  using Buffer = std::array<char, kBufferSize>;

  // Lets the socket make progress, or waits for the thread that does. Throws if it is broken, or
  // the deadline has passed.
  void Wait(Clock::time_point since, Deadline deadline = kNoDeadline) KERF_REQUIRES(mutex_);
  // Pings a server that has been silent, and gives up on one that stays so. Throws if it is broken.
  void CheckAlive(Clock::time_point since) KERF_REQUIRES(mutex_);
  void Poll(std::chrono::milliseconds limit) KERF_REQUIRES(mutex_);
  // False once there is nothing more to read.
  bool Read() KERF_REQUIRES(mutex_);
  void Produce() KERF_REQUIRES(mutex_);
  void Write() KERF_REQUIRES(mutex_);
  void Fail(const RpcError& error) KERF_REQUIRES(mutex_);

  const std::chrono::milliseconds timeout_;
  FileDescriptor socket_;
  FileDescriptor wake_up_;  // Interrupts the polling thread when there is more to write.
  std::atomic<bool> abandoned_ = false;

  Mutex mutex_;
  std::condition_variable_any progress_;
  Http2Session session_ KERF_GUARDED_BY(mutex_);
  std::optional<Tls> tls_ KERF_GUARDED_BY(mutex_);
  std::string unsent_ KERF_GUARDED_BY(mutex_);
  std::unique_ptr<Buffer> read_buffer_ KERF_GUARDED_BY(mutex_);
  bool polling_ KERF_GUARDED_BY(mutex_) = false;
  bool ping_outstanding_ KERF_GUARDED_BY(mutex_) = false;
  Clock::time_point last_received_ KERF_GUARDED_BY(mutex_);
  std::optional<RpcError> failure_ KERF_GUARDED_BY(mutex_);
};

// One gRPC call of any kind. Destroying it cancels it. Its methods throw RpcError.
class Call {
 public:
  Call(std::shared_ptr<Connection> connection, std::string_view method, std::string_view affinity);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Waits until the previous message is on its way. What this one borrows must outlive the call.
  void Send(Outgoing message, bool last);
  // The next message of a stream.
  std::string Receive(Deadline deadline = kNoDeadline);
  // The same without waiting: nothing if it has yet to arrive.
  std::optional<std::string> TryReceive();
  // The only message of the response, once the call has succeeded.
  std::string Finish(Deadline deadline = kNoDeadline);
  // Safe to call from any thread.
  bool IsOpen() const;

 private:
  std::shared_ptr<Connection> connection_;
  int32_t id_ = 0;
  const Connection::Clock::time_point started_ = Connection::Clock::now();
};

}  // namespace kerf::transport
