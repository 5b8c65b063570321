#include "server/store/watcher.h"

#include <sys/inotify.h>

#include "server/store/inotify.h"

namespace kerf {

absl::StatusOr<std::unique_ptr<Watcher>> Watcher::Create() {
  FileDescriptor events(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  if (events.get() < 0)
    return absl::ErrnoToStatus(errno, "cannot watch the store; check the fs.inotify limits");
  return std::unique_ptr<Watcher>(new Watcher(std::move(events)));
}

absl::StatusOr<uint64_t> Watcher::Watch(const std::filesystem::path& folder) {
  if (inotify_add_watch(events_.get(), folder.c_str(), IN_MODIFY) < 0) {
    return absl::ErrnoToStatus(errno, "cannot watch the store; check the fs.inotify limits");
  }
  const MutexLock lock(mutex_);
  Drain();
  return now_;
}

bool Watcher::Unchanged(std::span<const std::string> names, uint64_t mark) {
  const MutexLock lock(mutex_);
  Drain();
  if (now_ == mark) return true;
  for (const std::string& name : names) {
    const auto written = written_at_.find(name);
    if (written != written_at_.end() && written->second > mark) return false;
  }
  return events_lost_at_ <= mark;
}

void Watcher::Drain() {
  for (const InotifyEvent& event : ReadInotifyEvents(events_.get()))
    (event.name.empty() ? events_lost_at_ : written_at_[event.name]) = ++now_;
}

}  // namespace kerf
