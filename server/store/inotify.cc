#include "server/store/inotify.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace kerf {

std::vector<InotifyEvent> ReadInotifyEvents(int instance) {
  std::vector<InotifyEvent> events;
  std::array<char, 4096> buffer;
  for (ssize_t size = 0; (size = read(instance, buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (const char* at = buffer.data(); at < buffer.data() + size;
         at += sizeof(event) + event.len) {
      std::memcpy(&event, at, sizeof(event));
      events.push_back({event.wd, event.mask, event.len == 0 ? "" : at + sizeof(event)});
    }
  }
  return events;
}

}  // namespace kerf
