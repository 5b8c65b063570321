#pragma once

#include <cstdint>

struct OrtAllocator;

namespace kerf::ort {

// The allocator of all sessions. Unlike ONNX Runtime's arena, it can limit a single run, and it
// gives memory back. It keeps some large blocks, since each run wants the same ones again.
OrtAllocator* SharedAllocator();
void ReleaseKeptBlocks();

// While it lives, the allocator throws rather than let this thread hold more than `max_bytes`. 0
// means no limit.
class AllocationLimit {
 public:
  explicit AllocationLimit(uint64_t max_bytes);
  ~AllocationLimit();
  AllocationLimit(const AllocationLimit&) = delete;
  AllocationLimit& operator=(const AllocationLimit&) = delete;

  bool was_reached() const { return was_reached_; }
  uint64_t headroom() const { return max_bytes_ - held_; }

  void Charge(uint64_t bytes);
  void Refund(uint64_t bytes);

 private:
  uint64_t max_bytes_;
  uint64_t held_ = 0;
  bool was_reached_ = false;
};

}  // namespace kerf::ort
