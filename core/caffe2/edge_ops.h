#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "core/ir/graph.h"

// A net's edges as ops: a Declare writes each external input, and an Export reads each external
// output. Unlike the lists of names that they replace, ops can carry a device. Caffe2 runs neither.
namespace kerf::caffe2 {

class NetDef;

// Serialized DeviceOptions, by blob.
using Devices = std::map<std::string, std::string>;

// For a net that declares no inputs or no outputs, takes those of `graph`.
void AddEdgeOps(NetDef& net, const Graph& graph);

// Puts the devices on the edge ops. Fails on a name that has two such ops, or none.
absl::Status AssignDevices(NetDef& net, const Devices& devices);

// Turns the edge ops into names again, and adds the devices that they had to `devices`.
void RemoveEdgeOps(NetDef& net, Devices& devices);

// Keeps an op on the host if it touches an input or output that is not in the CPU's memory.
absl::Status PinOffCpuEdges(Graph& graph, const Devices& devices);

}  // namespace kerf::caffe2
