#pragma once

#include <vector>

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kerf {

// A string cannot leave a partition, so a classifier with string labels would stay on the host.
// This has each give its class's number, and appends an op that looks the label up. Returns the
// classifier's index for each op that it appends.
std::vector<int> SplitOffStringLabels(onnx::GraphProto& graph);

}  // namespace kerf
