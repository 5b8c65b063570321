#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kerf {

// Whether `text` can name a blob or a model: UTF-8, not empty and without NUL, since names travel
// in protobuf strings and in ONNXIFI's C strings.
bool IsValidName(std::string_view text);

// `text` with control characters and invalid UTF-8 as \xNN, so that it is inert in a terminal or
// a log line.
std::string Printable(std::string_view text);

// A user's name as messages show it: printable, in single quotes, and cut short if it is huge.
std::string Quote(std::string_view text);

// Percent-encodes all but letters, digits and "-._~", for use in a header.
std::string PercentEncode(std::string_view text);
// Leaves a malformed escape as it is.
std::string PercentDecode(std::string_view text);

// "97.5 MiB"
std::string FormatBytes(int64_t bytes);

// "1 op", "2 ops"
std::string Count(int64_t number, std::string_view noun);

}  // namespace kerf
