#pragma once

#include <sys/types.h>

#include <cstdint>

namespace kerf {

// As /proc has it. All is 0 for a process that has gone.
struct MemoryUsage {
  static MemoryUsage Of(pid_t process);

  int64_t resident_bytes = 0;
  // Of those, what no file and no shared memory backs.
  int64_t anonymous_bytes = 0;
};

// The pages of a process that the kernel cannot take back. Both are 0 for one that has gone.
struct PinnedMemory {
  static PinnedMemory Of(pid_t process);

  int64_t private_bytes = 0;
  int64_t shared_bytes = 0;
};

double CpuSecondsOf(pid_t process);

// Takes a microsecond or so for each.
int64_t MappingsOf(pid_t process);
inline constexpr int64_t kDefaultMappingLimit = 65'530;
// Beyond this, a process can neither map a file nor start a thread.
int64_t MappingLimit();

}  // namespace kerf
