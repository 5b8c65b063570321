#pragma once

#include <cstdint>
#include <filesystem>

namespace kerf {

// What this process may use: the machine's, or less if a control group or the affinity mask says
// so. /proc and /sys are read under `root`.
int UsableCpus(const std::filesystem::path& root = "/");
int64_t UsableMemory(const std::filesystem::path& root = "/");

}  // namespace kerf
