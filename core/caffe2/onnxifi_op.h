#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/passes/plan.h"

namespace kerf::caffe2 {

class NetDef;

// Whether stock Caffe2's Onnxifi op can take and return a tensor of this type; if not, why.
absl::Status CheckCrossesEdge(const TensorType& type);

// The blobs that a partition reads and writes in the workspace.
struct Wiring {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // Makes up the name of a blob that nothing else uses.
  std::function<std::string(std::string_view)> fresh_blob;
};

// Appends the Onnxifi op for `partition`, and the ops that cut its outputs to their real sizes.
void AppendOnnxifiOp(const Partition& partition, const Wiring& wiring, NetDef& net);

}  // namespace kerf::caffe2
