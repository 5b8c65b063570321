#pragma once

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "core/options.h"

namespace kerf::caffe2 {

class NetDef;

// Rewrites `net` in SSA form. Node i stands for op i, and every value has its blob's name. Weights
// get their types; nothing else has one yet.
//
// An op that holds nets (If, While) also reads the outer blobs that they touch, and writes all that
// they may write. A weight that the net overwrites is state, so it becomes an input.
//
// The graph's outputs are all values that must be in the workspace after a run: the declared
// outputs (if there are none, the results that nothing reads) and the overwritten inputs.
absl::StatusOr<Graph> ImportNet(const NetDef& net, const Spec& spec);

}  // namespace kerf::caffe2
