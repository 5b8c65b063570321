#include "backends/ort/link/nodes.h"

#include <algorithm>

#include "core/onnx/scopes.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

template <typename Body>
bool AnyIn(const Body& body, const NodeTest& test) {
  return std::ranges::any_of(body.node(), [&](const auto& node) { return AnyNode(node, test); });
}

}  // namespace

bool AnyNode(const onnx::NodeProto& node, const NodeTest& test) {
  return test(node) || std::ranges::any_of(SubgraphsOf(node), [&](const onnx::GraphProto* graph) {
           return AnyIn(*graph, test);
         });
}

bool AnyNode(const onnx::GraphProto& graph, const NodeTest& test) { return AnyIn(graph, test); }

bool AnyNode(const onnx::ModelProto& model, const NodeTest& test) {
  return AnyIn(model.graph(), test) ||
         std::ranges::any_of(model.functions(),
                             [&](const auto& body) { return AnyIn(body, test); });
}

bool IsSameDomain(std::string_view first, std::string_view second) {
  const auto is_default = [](std::string_view name) { return name.empty() || name == "ai.onnx"; };
  return first == second || (is_default(first) && is_default(second));
}

bool UsesDomain(const onnx::ModelProto& model, std::string_view domain) {
  return AnyNode(model, [&](const auto& node) { return IsSameDomain(node.domain(), domain); });
}

const onnx::OperatorSetIdProto* ImportOf(const onnx::ModelProto& model, std::string_view domain) {
  const auto found = std::ranges::find_if(model.opset_import(), [&](const auto& opset) {
    return IsSameDomain(opset.domain(), domain);
  });
  return found == model.opset_import().end() ? nullptr : &*found;
}

}  // namespace kerf::ort
