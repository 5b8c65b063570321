#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

struct InotifyEvent {
  int watch = 0;
  uint32_t mask = 0;
  // Of a file in the watched folder. Empty for an event of the folder or of the instance.
  std::string name;
};

// All that a non-blocking instance has now.
std::vector<InotifyEvent> ReadInotifyEvents(int instance);

}  // namespace kerf
