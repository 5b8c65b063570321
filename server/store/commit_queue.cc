#include "server/store/commit_queue.h"

#include "base/parallel.h"
#include "base/status.h"

namespace kerf {

absl::Status CommitQueue::Add(WeightUpload upload) {
  KERF_RETURN_IF_ERROR(WaitUntilAtMost(kParallelRequests - 1));
  commits_.push_back(std::async(
      std::launch::async, [](WeightUpload taken) { return taken.Commit(); }, std::move(upload)));
  return absl::OkStatus();
}

absl::Status CommitQueue::WaitUntilAtMost(size_t count) {
  const auto has_ended = [](const std::future<absl::Status>& commit) {
    return commit.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  while (commits_.size() > count || (!commits_.empty() && has_ended(commits_.front()))) {
    const absl::Status status = commits_.front().get();
    commits_.pop_front();
    KERF_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace kerf
