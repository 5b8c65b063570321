#pragma once

#include <deque>
#include <future>

#include "server/store/store.h"

namespace kerf {

// Commits a stream's weights side by side, while the next ones arrive. Each commit waits for the
// disk, and for the bucket if there is one. Destroying it waits for those in progress.
class CommitQueue {
 public:
  // Waits while too many are in progress. The error is that of an earlier weight.
  absl::Status Add(WeightUpload upload);
  // Waits for all, and returns the first error.
  absl::Status Finish() { return WaitUntilAtMost(0); }

 private:
  absl::Status WaitUntilAtMost(size_t count);

  std::deque<std::future<absl::Status>> commits_;
};

}  // namespace kerf
