#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/passes/plan.h"

namespace kerf::caffe2 {

class NetWriter;

// Whether stock Caffe2's Onnxifi op can take or return a tensor of this type; if not, why.
absl::Status CheckCrossesEdge(const TensorType& type, Direction direction);

// The blobs that a partition reads and writes in the workspace.
struct Wiring {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

// Appends the Onnxifi op for `partition`, and the ops that cut its outputs to their real sizes.
void AppendOnnxifiOp(const Partition& partition, const Wiring& wiring, NetWriter& net);

}  // namespace kerf::caffe2
