#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace kerf {

// Writes one line to stderr, as time=... event=... key="value". Values are escaped, and empty ones
// left out. Thread-safe.
void Log(std::string_view event,
         std::initializer_list<std::pair<std::string_view, std::string>> fields);

// For a process whose stderr belongs to its user.
void SilenceLog();

}  // namespace kerf
