#pragma once

#include "base/scoped_message.h"
#include "core/caffe2/empty_reshapes.h"
#include "core/ir/graph.h"
#include "core/options.h"
#include "core/passes/plan.h"

namespace kerf::caffe2 {

class NetDef;

// Writes `net` again in the order of `plan`, with an Onnxifi op for each partition. `graph` must
// have been imported from it.
//
// Host ops gain a net_pos argument and are otherwise untouched, their blob names included. Where a
// re-used name would have to hold two values at once, one of them is copied aside.
void ExportNet(ScopedMessage<NetDef>& net, const Graph& graph, const Plan& plan,
               const TransformOptions& options, const Collapses& collapses = {});

}  // namespace kerf::caffe2
