// With LD_PRELOAD, has every disk say that it is full, and yet take the next write.

#include <sys/statvfs.h>

// NOLINTNEXTLINE(readability-*): it stands in for the C library's.
extern "C" [[gnu::visibility("default")]] int statvfs(const char* /*path*/,
                                                      struct statvfs* disk) noexcept {
  *disk = {};
  disk->f_bsize = disk->f_frsize = 4096;
  return 0;
}
