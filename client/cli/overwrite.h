#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/flags.h"

namespace kerf::cli {

// The files that the flags and the environment give a command to read, and those that the flags
// have it write.
std::vector<std::filesystem::path> InputsOf(const Flags& flags);
std::vector<std::filesystem::path> OutputsOf(const Flags& flags);

// Fails if an output is one of the inputs or another output, under any spelling or link.
absl::Status RefuseOverwrite(std::span<const std::filesystem::path> outputs,
                             std::span<const std::filesystem::path> inputs);

}  // namespace kerf::cli
