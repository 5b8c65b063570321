#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

namespace kerf {

// Whether nobody waits for a result any more. It is polled, from any thread, and may be empty.
using Cancelled = std::function<bool()>;
inline constexpr std::chrono::milliseconds kCancelPollInterval(20);

inline bool IsSet(const Cancelled& cancelled) { return cancelled && cancelled(); }

// What ends a run early.
struct RunControl {
  // For its intermediate tensors and outputs. 0 means no limit.
  uint64_t max_bytes = 0;
  Cancelled cancelled;
};

}  // namespace kerf
