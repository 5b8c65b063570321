#include "client/transport/connection.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/address.h"

namespace kerf::transport {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxPollInterval(500);
constexpr milliseconds kIdleTime(1000);
constexpr milliseconds kPatienceAfterIdling(3000);

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Connection::Connection(const Settings& settings, Deadline deadline)
    : timeout_(settings.timeout),
      socket_(Connect(settings, deadline)),
      wake_up_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      session_(IsUnixAddress(settings.address) ? "localhost" : settings.address,
               settings.credentials),
      read_buffer_(std::make_unique_for_overwrite<Buffer>()) {
  if (wake_up_.get() < 0) throw RpcError(Code::kUnavailable, ErrnoText(errno));
  if (settings.credentials.uses_tls()) tls_.emplace(settings);
}

bool Connection::IsUsable() {
  if (abandoned_) return false;
  const MutexLock lock(mutex_);
  return !failure_ && session_.AcceptsCalls() && session_.HasRoom();
}

void Connection::PollIfIdle() {
  const MutexLock lock(mutex_);
  try {
    if (!polling_ && !failure_) Poll(milliseconds(0));
  } catch (const std::bad_alloc&) {
    // On a background thread, an exception would end the host.
    Fail(RpcError(Code::kUnavailable, "this process is out of memory"));
    progress_.notify_all();
  }
}

void Connection::AbandonAfterFork() {
  abandoned_ = true;
  socket_.Close();
  wake_up_.Close();
}

// A compile or a run may take any time, so what counts is silence: a live server answers a ping.
// A firewall may have dropped an idle connection without a reset. That says nothing of the server,
// so the call soon fails in a way that has it tried on a new one.
void Connection::CheckAlive(Clock::time_point since) {
  const bool has_idled =
      last_received_ != Clock::time_point() && since - last_received_ > kIdleTime;
  const milliseconds patience = has_idled ? std::min(timeout_, kPatienceAfterIdling) : timeout_;
  const auto silence = Clock::now() - std::max(since, last_received_);
  if (silence > patience) {
    Fail(RpcError(has_idled ? Code::kUnavailable : Code::kKeepaliveTimeout,
                  "it has stopped answering"));
  }
  if (failure_) throw RpcError(*failure_);
  if (silence > patience / 4 && !std::exchange(ping_outstanding_, true)) {
    session_.Ping();
    Write();
  }
}

void Connection::Wait(Clock::time_point since, Deadline deadline) {
  CheckAlive(since);
  const Clock::time_point now = Clock::now();
  if (now >= deadline) throw DeadlinePassed();
  const milliseconds left =
      std::chrono::ceil<milliseconds>(std::min<Clock::duration>(deadline - now, kMaxPollInterval));
  if (polling_) {
    progress_.wait_for(mutex_, left);
  } else {
    Poll(std::clamp(timeout_ / 4, milliseconds(1), left));
  }
}

void Connection::Poll(milliseconds limit) {
  const auto events = static_cast<int16_t>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
  std::array<pollfd, 2> watched{{{socket_.get(), events, 0}, {wake_up_.get(), POLLIN, 0}}};
  polling_ = true;
  mutex_.unlock();
  poll(watched.data(), watched.size(), static_cast<int>(limit.count()));
  mutex_.lock();
  polling_ = false;
  if (eventfd_t ignored = 0; watched[1].revents != 0) eventfd_read(wake_up_.get(), &ignored);
  if (watched[0].revents != 0) Read();
  Write();
  progress_.notify_all();
}

bool Connection::Read() {
  const ssize_t size = recv(socket_.get(), read_buffer_->data(), read_buffer_->size(), 0);
  if (size < 0 && WouldBlock()) return false;
  if (size <= 0) {
    Fail(RpcError(Code::kUnavailable, size == 0 ? "it closed the connection" : ErrnoText(errno)));
    return false;
  }
  last_received_ = Clock::now();
  ping_outstanding_ = false;
  try {
    const std::string_view received(read_buffer_->data(), size);
    session_.Consume(tls_ ? std::string_view(tls_->Decrypt(received)) : received);
  } catch (const RpcError& error) {
    Fail(error);
  }
  return !failure_;
}

void Connection::Produce() {
  if (!tls_) {
    session_.Produce(unsent_, kBufferSize);
    return;
  }
  std::string plain;
  if (tls_->is_ready() && unsent_.size() < kBufferSize) session_.Produce(plain, kBufferSize);
  tls_->Encrypt(plain, unsent_);
}

void Connection::Write() {
  try {
    while (!failure_) {
      Produce();
      if (unsent_.empty()) {
        session_.RequireAlive();
        return;
      }
      const ssize_t size = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
      if (size < 0 && !WouldBlock()) {
        const int error = errno;
        // The server may have answered before it hung up, and then the call must not be retried.
        while (Read()) {
        }
        throw RpcError(Code::kUnavailable, ErrnoText(error));
      }
      if (size < 0) break;
      unsent_.erase(0, size);
    }
  } catch (const RpcError& error) {
    Fail(error);
  }
  if (polling_) eventfd_write(wake_up_.get(), 1);
}

void Connection::Fail(const RpcError& error) {
  if (!failure_) failure_ = error;
  shutdown(socket_.get(), SHUT_RDWR);
}

Call::Call(std::shared_ptr<Connection> connection, std::string_view method,
           std::string_view affinity)
    : connection_(std::move(connection)) {
  const MutexLock lock(connection_->mutex_);
  id_ = connection_->session_.Open(method, affinity);
}

Call::~Call() {
  if (connection_->abandoned_) return;
  const MutexLock lock(connection_->mutex_);
  connection_->session_.Close(id_);
  connection_->Write();
}

void Call::Send(Outgoing message, bool last) {
  const auto since = Connection::Clock::now();
  const MutexLock lock(connection_->mutex_);
  const Http2Session::Stream& stream = connection_->session_.stream(id_);
  while (stream.sending() && !stream.response.ended()) connection_->Wait(since);
  if (stream.response.ended()) throw stream.response.Failure();
  connection_->session_.Queue(id_, std::move(message), last);
  connection_->Write();
}

std::string Call::Receive(Deadline deadline) {
  const auto since = Connection::Clock::now();
  const MutexLock lock(connection_->mutex_);
  Response& response = connection_->session_.stream(id_).response;
  while (true) {
    if (std::optional<std::string> message = response.TakeMessage()) return *std::move(message);
    if (response.ended()) throw response.Failure();
    connection_->Wait(since, deadline);
  }
}

std::optional<std::string> Call::TryReceive() {
  connection_->PollIfIdle();
  const MutexLock lock(connection_->mutex_);
  Response& response = connection_->session_.stream(id_).response;
  if (std::optional<std::string> message = response.TakeMessage()) return message;
  if (response.ended()) throw response.Failure();
  connection_->CheckAlive(started_);
  return std::nullopt;
}

std::string Call::Finish(Deadline deadline) {
  const auto since = Connection::Clock::now();
  const MutexLock lock(connection_->mutex_);
  Response& response = connection_->session_.stream(id_).response;
  while (!response.ended()) connection_->Wait(since, deadline);
  return response.TakeOnlyMessage();
}

bool Call::IsOpen() const {
  if (connection_->abandoned_) return false;
  const MutexLock lock(connection_->mutex_);
  return !connection_->failure_ && !connection_->session_.stream(id_).response.ended();
}

}  // namespace kerf::transport
