#pragma once

#include <memory>
#include <vector>

#include "server/runtime/run.h"

namespace kerf {

// Several requests in one run, on the graph and the slot of the first. It goes on while any caller
// waits. If it fails in any way, each request starts again by itself, and only that decides on
// errors and on blame.
class JoinedRun : public std::enable_shared_from_this<JoinedRun> {
 public:
  // `runs` are the batch's members, in order.
  JoinedRun(std::vector<std::shared_ptr<Run>> runs, Batch batch, Scheduler::Slot slot);

  void Dispatch();

 private:
  void Conclude(const Runner::Outcome& outcome);
  // By run: the outputs that it asked for. Empty if they cannot be cut as the recipe says.
  std::vector<std::vector<Block>> PartsOf(std::span<const TensorView> outputs) const;

  const std::vector<std::shared_ptr<Run>> runs_;
  const Batch batch_;
  Scheduler::Slot slot_;
  // The positions that any has asked for, ascending.
  std::vector<uint32_t> outputs_;
  Stopwatch running_;
};

}  // namespace kerf
