#pragma once

#include <functional>
#include <memory>
#include <openvino/runtime/compiled_model.hpp>
#include <vector>

#include "base/stopwatch.h"

namespace kerf::openvino {

// A compiled model's infer requests. Thread-safe.
//
// OpenVINO keeps the buffers of a model's largest run, which no budget counts. So each run frees
// those of the process's other models that have been idle for a second.
class Requests {
 public:
  using Lease = std::unique_ptr<ov::InferRequest, std::function<void(ov::InferRequest*)>>;

  explicit Requests(ov::CompiledModel model) : model_(std::move(model)) {}
  ~Requests();
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  // It must not outlive this.
  Lease Take();

 private:
  struct Holders;

  // One lock of the process guards all of these.
  ov::CompiledModel model_;
  std::vector<std::unique_ptr<ov::InferRequest>> idle_;
  int leases_ = 0;
  Stopwatch since_used_;
};

}  // namespace kerf::openvino
