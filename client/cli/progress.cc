#include "client/cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "client/api/credentials.h"

namespace kerf::cli {
namespace {

constexpr std::chrono::milliseconds kInterval(200);
constexpr std::string_view kEraseLine = "\r\x1b[K";

std::atomic<bool> drawn = false;

}  // namespace

Progress::Progress(std::string activity) : activity_(std::move(activity)) {
  if (isatty(STDERR_FILENO) == 0 || EnvironmentVariable("TERM") == "dumb") return;
  thread_ = std::jthread([this](const std::stop_token& stop) { Draw(stop); });
  eraser_.emplace([this] { thread_ = {}; });
}

void Progress::EraseLine() {
  if (drawn.exchange(false)) std::cerr << kEraseLine;
}

void Progress::CountBytes(int64_t done, int64_t total) {
  done_ = done;
  total_ = total;
}

void Progress::Draw(const std::stop_token& stop) const {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  while (!stopped.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    std::string line = absl::StrCat(kEraseLine, "kerf: ", activity_);
    if (const int64_t total = total_; total > 0) {
      absl::StrAppend(&line, ", ", FormatBytes(done_), " of ", FormatBytes(total));
    }
    std::cerr << absl::StrCat(line, " (", (Clock::now() - start) / std::chrono::seconds(1), " s)");
    drawn = true;
  }
  EraseLine();
}

}  // namespace kerf::cli
