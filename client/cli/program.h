#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kerf::cli {

// Runs a program, which is looked for on the PATH, and waits for it. `variables` are added to its
// environment, and all its output goes to `log`. An interrupt ends it.
//
// NOT_FOUND means that it could not be started, and ABORTED that it failed. The message then has
// what one of kerf's libraries said in it, or else its last line.
absl::Status RunProgram(const std::vector<std::string>& command,
                        const std::map<std::string, std::string>& variables,
                        const std::filesystem::path& log);

}  // namespace kerf::cli
