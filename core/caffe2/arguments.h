#pragma once

#include <vector>

#include "absl/status/status.h"
#include "core/ir/graph.h"

namespace kerf::caffe2 {

class Argument;
class NetDef;
class OperatorDef;

// Adds the op's arguments to `attrs`, but for nets, tensors and net_pos. Fails on an argument that
// has two values, since only the op itself knows which one it reads.
absl::Status ImportArguments(const OperatorDef& op, Attrs& attrs);

// `value` must not be a tensor.
void AddArgument(OperatorDef& op, std::string_view name, const Attr& value);

// The nets in the op's arguments.
std::vector<const NetDef*> NestedNets(const OperatorDef& op);

}  // namespace kerf::caffe2
