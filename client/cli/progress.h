#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>

#include "client/cli/interrupt.h"

namespace kerf::cli {

// While this lives, a line on stderr says what is taking time. It is drawn only on a terminal, and
// only after a moment, and is then erased.
class Progress {
 public:
  explicit Progress(std::string activity);

  // Makes room for a line of other text.
  static void EraseLine();

  void CountBytes(int64_t done, int64_t total);

 private:
  void Draw(const std::stop_token& stop) const;

  std::string activity_;
  std::atomic<int64_t> done_ = 0;
  std::atomic<int64_t> total_ = 0;
  std::jthread thread_;
  std::optional<OnInterrupt> eraser_;
};

}  // namespace kerf::cli
