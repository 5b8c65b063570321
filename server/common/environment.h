#pragma once

#include <cstdlib>
#include <string>

namespace kerf {

// Empty if it is not set.
inline std::string FromEnvironment(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the environment changes only while there is one thread.
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace kerf
