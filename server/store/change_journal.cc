#include "server/store/change_journal.h"

#include <sys/inotify.h>

#include <utility>

#include "server/store/inotify.h"

namespace kerf {

ChangeJournal::ChangeJournal() : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

std::optional<std::set<std::string>> ChangeJournal::Take(const std::filesystem::path& folder) {
  // Each time, since a folder that has been replaced then gets a new watch.
  const int watch = inotify_add_watch(events_.get(), folder.c_str(),
                                      IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE | IN_ATTRIB);
  if (watch < 0) return std::nullopt;
  const MutexLock lock(mutex_);
  for (InotifyEvent& event : ReadInotifyEvents(events_.get())) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) changed_.clear();
    if ((event.mask & IN_IGNORED) != 0) changed_.erase(event.watch);
    const auto names = changed_.find(event.watch);
    if (names != changed_.end() && !event.name.empty()) names->second.insert(std::move(event.name));
  }
  const auto [names, is_new] = changed_.try_emplace(watch);
  if (is_new) return std::nullopt;
  return std::exchange(names->second, {});
}

}  // namespace kerf
