#include "server/runtime/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace kerf {

EventLoop::EventLoop() : epoll_(epoll_create1(EPOLL_CLOEXEC)), stop_(eventfd(0, EFD_CLOEXEC)) {}

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Start(int threads) {
  std::unique_ptr<EventLoop> loop(new EventLoop);
  // Level-triggered, so that every thread hears it.
  epoll_event stop{.events = EPOLLIN, .data = {.fd = loop->stop_.get()}};
  if (epoll_ctl(loop->epoll_.get(), EPOLL_CTL_ADD, loop->stop_.get(), &stop) != 0)
    return absl::ErrnoToStatus(errno, "cannot wait for runners");
  for (int i = 0; i < threads; ++i) loop->threads_.emplace_back(&EventLoop::Poll, loop.get());
  return loop;
}

absl::StatusOr<EventLoop::Registration> EventLoop::Watch(int socket,
                                                         std::function<void()> handler) {
  const MutexLock lock(mutex_);
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = socket}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) != 0)
    return absl::ErrnoToStatus(errno, "cannot wait for a runner");
  handlers_[socket] = std::make_shared<const std::function<void()>>(std::move(handler));
  return Registration(this, {socket});
}

void EventLoop::Remove(int socket) {
  const MutexLock lock(mutex_);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  handlers_.erase(socket);
}

void EventLoop::Stop() {
  eventfd_write(stop_.get(), 1);
  threads_.clear();
}

void EventLoop::Poll() {
  while (true) {
    // One at a time, so that a slow handler holds up no other.
    epoll_event event{};
    if (epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    if (event.data.fd == stop_.get()) return;
    std::shared_ptr<const std::function<void()>> handler;
    {
      const MutexLock lock(mutex_);
      if (const auto found = handlers_.find(event.data.fd); found != handlers_.end())
        handler = found->second;
    }
    if (handler) (*handler)();
  }
}

}  // namespace kerf
