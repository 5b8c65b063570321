#include "core/onnx/ops/products.h"

#include <algorithm>
#include <bit>
#include <set>

#include "core/onnx/ops/depth.h"

namespace kerf::onnx_ops {
namespace {

// A step down a tree is a load and a branch that no CPU predicts.
constexpr int64_t kProductsPerBranch = 50;

template <typename T>
std::span<const T> ListOf(const Node& node, std::string_view name) {
  const auto found = node.attrs.find(name);
  const auto* list =
      found == node.attrs.end() ? nullptr : std::get_if<std::vector<T>>(&found->second);
  return list == nullptr ? std::span<const T>() : *list;
}

// As if its trees were balanced.
int64_t BranchesOfForest(const Node& node) {
  const std::span tree_ids = ListOf<int64_t>(node, "nodes_treeids");
  const size_t trees = std::max(std::set(tree_ids.begin(), tree_ids.end()).size(),
                                ListOf<int64_t>(node, "tree_roots").size());
  const size_t nodes = ListOf<int64_t>(node, "nodes_featureids").size();
  return trees == 0 ? 0 : static_cast<int64_t>(trees * std::bit_width(nodes / trees));
}

// The ops of ai.onnx.ml have their weights in attributes.
Dim ProductsOfClassicalOp(const Graph& graph, const Node& node) {
  const int64_t per_row = (kProductsPerBranch * BranchesOfForest(node)) +
                          std::ssize(ListOf<float>(node, "coefficients")) +
                          std::ssize(ListOf<float>(node, "support_vectors"));
  if (node.inputs.empty() || node.inputs[0] == kNoValue) return 0;
  const std::optional<TensorType>& rows = graph.value(node.inputs[0]).type;
  return rows && rows->dims.size() > 1 ? rows->dims[0] * per_row : per_row;
}

}  // namespace

Dim ProductsOf(const Graph& graph, const Node& node) {
  if (node.domain == "ai.onnx.ml") return ProductsOfClassicalOp(graph, node);
  if (node.outputs.empty() || !graph.value(node.outputs[0]).type) return 0;
  const Dim depth = DepthOf(graph, node);
  return depth == 0 ? depth : depth * Product(graph.type(node.outputs[0]).dims);
}

}  // namespace kerf::onnx_ops
