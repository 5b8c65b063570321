#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/name_pool.h"

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace kerf {

// The graphs among the node's attributes.
std::vector<onnx::GraphProto*> SubgraphsOf(onnx::NodeProto& node);
std::vector<const onnx::GraphProto*> SubgraphsOf(const onnx::NodeProto& node);

// The names that the node's subgraphs read from outside it, at any depth, in the order of first
// use.
std::vector<std::string> CapturedNames(const onnx::NodeProto& node);

// With the names of all values reserved, those of subgraphs too.
NamePool NamesIn(const onnx::GraphProto& graph);

// Puts the nodes of `graph` and of its subgraphs in an order in which they can run, as ONNX Runtime
// does on loading. A graph that is in order stays so. Returns the former index of each node.
absl::StatusOr<std::vector<int>> SortNodes(onnx::GraphProto& graph);

// Moves the weights of subgraphs that have a digest mark or are external data into `graph`, under
// names of their own, so that they reach a backend as any weight does.
void HoistWeights(onnx::GraphProto& graph);

}  // namespace kerf
