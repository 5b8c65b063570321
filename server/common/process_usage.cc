#include "server/common/process_usage.h"

#include <unistd.h>

#include <climits>
#include <ctime>
#include <fstream>
#include <string>

namespace kerf {

MemoryUsage MemoryUsage::Of(pid_t process) {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >> mapped >> resident >> shared;
  const int64_t page = sysconf(_SC_PAGESIZE);
  return {resident * page, (resident - shared) * page};
}

PinnedMemory PinnedMemory::Of(pid_t process) {
  PinnedMemory kibibytes;
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  for (std::string key; status >> key; status.ignore(INT_MAX, '\n')) {
    if (key == "RssAnon:") status >> kibibytes.private_bytes;
    if (key == "RssShmem:") status >> kibibytes.shared_bytes;
  }
  return {kibibytes.private_bytes << 10, kibibytes.shared_bytes << 10};
}

double CpuSecondsOf(pid_t process) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0) return 0;
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

int64_t MappingsOf(pid_t process) {
  std::ifstream maps("/proc/" + std::to_string(process) + "/maps");
  int64_t lines = 0;
  while (maps.ignore(INT_MAX, '\n').good()) ++lines;
  return lines;
}

int64_t MappingLimit() {
  int64_t limit = 0;
  return std::ifstream("/proc/sys/vm/max_map_count") >> limit ? limit : kDefaultMappingLimit;
}

}  // namespace kerf
