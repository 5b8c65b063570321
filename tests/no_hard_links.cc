// With LD_PRELOAD, makes every file system one that has no hard links.

#include <cerrno>

// NOLINTNEXTLINE(readability-identifier-naming): it stands in for the C library's.
extern "C" [[gnu::visibility("default")]] int link(const char* /*from*/, const char* /*to*/) {
  errno = EPERM;
  return -1;
}
