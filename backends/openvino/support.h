#pragma once

#include <string>

#include "core/ir/graph.h"

namespace kerf::openvino {

// Names an op of the graph on which OpenVINO is not known to give ONNX Runtime's answers, and says
// why. Empty if there is none. What depends on a run's values is left to checks.h.
std::string WhyNotOffered(Graph graph);

}  // namespace kerf::openvino
