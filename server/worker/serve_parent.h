#pragma once

#include <span>

#include "base/cancel.h"
#include "server/worker/lane.h"

namespace kerf {

// What a child does for kerfd. The calls come on many threads at once.
class ParentRequests {
 public:
  virtual ~ParentRequests() = default;

  virtual absl::Status Answer(const worker::v1::Request& request,
                              worker::v1::Response& response) = 0;
  // Allocates the outputs in `lane`, and lists them in `response`.
  virtual absl::Status Run(const worker::v1::RunRequest& request,
                           std::span<const TensorView> inputs, const RunControl& control,
                           Lane& lane, worker::v1::RunResponse& response) = 0;
  virtual void Release(uint64_t executable) = 0;
};

// Sets a child's limits. 0 bytes means none on its memory.
void ConfineChild(uint64_t max_memory_bytes);

// A child's main loop. It exits when the parent is gone. If the child dies of a signal, the parent
// can tell on which lane that was, or that another process sent it.
[[noreturn]] void ServeParent(ParentRequests& requests);

}  // namespace kerf
