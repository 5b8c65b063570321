#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "absl/status/status.h"

namespace kerf {

// Enough requests at once to hide an object store's latency.
inline constexpr size_t kParallelRequests = 8;

// Calls `job` for each of `items`, on up to `threads` threads. Starts no more after one fails, and
// returns a failure if there was one.
template <typename Items, typename Job>
absl::Status InParallel(const Items& items, const Job& job, size_t threads = kParallelRequests) {
  const size_t count = std::ranges::size(items);
  std::atomic<size_t> next = 0;
  const auto work = [&]() -> absl::Status {
    for (size_t i = next++; i < count; i = next++) {
      if (absl::Status status = job(items[i]); !status.ok()) {
        next = count;
        return status;
      }
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> others;
  for (size_t i = 1; i < std::min(threads, count); ++i)
    others.push_back(std::async(std::launch::async, work));
  absl::Status status = work();
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

}  // namespace kerf
