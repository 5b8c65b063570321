#pragma once

#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "base/mutex.h"

namespace kerf {

// A few threads that wait for many sockets. Thread-safe.
class EventLoop {
  struct Remover {
    void operator()(EventLoop* loop) const { loop->Remove(socket); }
    int socket = -1;
  };

 public:
  // Must end before the socket is closed. A call that has begun may outlast it.
  using Registration = std::unique_ptr<EventLoop, Remover>;

  static absl::StatusOr<std::unique_ptr<EventLoop>> Start(int threads);
  ~EventLoop() { Stop(); }
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  // Calls `handler` each time that data arrives or the peer hangs up, and sometimes for nothing.
  absl::StatusOr<Registration> Watch(int socket, std::function<void()> handler)
      KERF_EXCLUDES(mutex_);
  // Waits for the handlers that are running.
  void Stop();

 private:
  EventLoop();

  void Poll() KERF_EXCLUDES(mutex_);
  void Remove(int socket) KERF_EXCLUDES(mutex_);

  const FileDescriptor epoll_;
  const FileDescriptor stop_;
  Mutex mutex_;
  std::map<int, std::shared_ptr<const std::function<void()>>> handlers_ KERF_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_;
};

}  // namespace kerf
