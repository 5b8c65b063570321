#pragma once

#include <functional>
#include <string_view>

namespace onnx {
class GraphProto;
class ModelProto;
class NodeProto;
class OperatorSetIdProto;
}  // namespace onnx

// Questions about a model's nodes, at any depth.
namespace kerf::ort {

inline constexpr std::string_view kContribDomain = "com.microsoft";

using NodeTest = std::function<bool(const onnx::NodeProto&)>;

// Whether it holds for the node or one in its subgraphs.
bool AnyNode(const onnx::NodeProto& node, const NodeTest& test);
bool AnyNode(const onnx::GraphProto& graph, const NodeTest& test);
// In its functions too.
bool AnyNode(const onnx::ModelProto& model, const NodeTest& test);

// ONNX's own has two names.
bool IsSameDomain(std::string_view first, std::string_view second);
bool UsesDomain(const onnx::ModelProto& model, std::string_view domain);
// Null if it has none.
const onnx::OperatorSetIdProto* ImportOf(const onnx::ModelProto& model, std::string_view domain);

}  // namespace kerf::ort
