#include "backends/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace kerf {
namespace {

namespace fs = std::filesystem;

// The folders of this process's group and of those above it, under either version of control
// groups.
std::vector<fs::path> GroupFolders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const fs::path& part : fs::path(path).relative_path())
      folders.push_back(folders.back() / part);
  }
  return folders;
}

// Up to the first word that is no number, such as "max".
std::vector<int64_t> NumbersIn(std::initializer_list<fs::path> files) {
  std::vector<int64_t> numbers;
  for (const fs::path& path : files) {
    std::ifstream file(path);
    for (int64_t number = 0; file >> number;) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

int UsableCpus(const fs::path& root) {
  cpu_set_t mask;
  int64_t cpus = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
  for (const fs::path& folder : GroupFolders(root, "cpu")) {
    const std::vector<int64_t> share =
        NumbersIn({folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"});
    if (share.size() == 2 && share[0] > 0 && share[1] > 0)
      cpus = std::min(cpus, ((share[0] - 1) / share[1]) + 1);
  }
  return static_cast<int>(cpus);
}

int64_t UsableMemory(const fs::path& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  for (const fs::path& folder : GroupFolders(root, "memory")) {
    for (const int64_t limit : NumbersIn({folder / "memory.max", folder / "memory.limit_in_bytes"}))
      bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace kerf
