#pragma once

#include <map>
#include <string>

#include "core/ir/graph.h"

namespace kerf::onnx_ops {

// Whether it is ONNX's or ONNX Runtime's. Ops of any other are the host's own.
bool IsKnownDomain(const std::string& domain);

// Whether the op is ONNX's own, or of a domain in which ONNX Runtime has kernels.
bool IsRuntimeOp(const std::string& domain, const std::string& op);

// Why no backend may have the node; empty if one may. `node` reads values of `graph`, and its
// bodies' nodes have been judged already.
std::string WhyPinned(const Graph& graph, const Node& node,
                      const std::map<std::string, int64_t>& opsets);

// Whether the node is an op of ONNX's default domain with one of these names.
bool IsOneOf(const Node& node, std::initializer_list<std::string_view> ops);

// The contents of a small weight or of a Constant op's output. Null for other values.
const Tensor* ConstantOf(const Graph& graph, ValueId id);

}  // namespace kerf::onnx_ops
