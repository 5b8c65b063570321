#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kerf::rest {

// For a body whose Content-Encoding is gzip or deflate. It stops at more than `most_bytes`.
absl::StatusOr<std::string> Inflate(std::string_view compressed, int64_t most_bytes);

}  // namespace kerf::rest
