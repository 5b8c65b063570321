#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"

namespace kerf {

// Writes one line to stderr, as time=... event=... key="value". Values are escaped, and empty ones
// left out. Thread-safe.
void Log(std::string_view event,
         std::initializer_list<std::pair<std::string_view, std::string>> fields);

// Its code and its message.
std::string Describe(const absl::Status& status);

// For background work, whose error or exception has no caller to go to.
void LogFailureOf(const std::function<absl::Status()>& task);

// For a process whose stderr belongs to its user.
void SilenceLog();

}  // namespace kerf
