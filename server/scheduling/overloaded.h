#pragma once

#include <string_view>

#include "base/reason.h"
#include "base/status.h"

namespace kerf {

// For a caller whose queue is full. `setting` is the limit on those in progress.
inline absl::Status Overloaded(std::string_view setting, int64_t in_progress, int64_t waiting) {
  return reason::With(reason::kOverloaded,
                      Error(absl::StatusCode::kResourceExhausted,
                            "the server is overloaded: %d are in progress (limits.%s) and %d are "
                            "waiting; try again later",
                            in_progress, setting, waiting));
}

inline absl::Status LeftTheQueue() {
  return absl::CancelledError("the call ended while it waited for its turn");
}

}  // namespace kerf
