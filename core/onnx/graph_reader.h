#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/ir/graph.h"

namespace onnx {
class AttributeProto;
class GraphProto;
class ModelProto;
class NodeProto;
}  // namespace onnx

namespace kerf {

// Parses a model and refuses external data in it.
absl::Status ParseOnnx(std::string_view bytes, onnx::ModelProto& model);

// For an attribute that is no graph.
absl::StatusOr<Attr> ReadAttr(const onnx::AttributeProto& proto);

// The tensor that a Constant op gives, in any of its forms. Nothing for another op, for a sparse
// tensor, and for an element type that DType lacks.
absl::StatusOr<std::optional<Tensor>> ReadConstantOp(const onnx::NodeProto& node);

// Adds ONNX nodes to a graph, in an order in which they can run, and resolves their names.
class GraphReader {
 public:
  // Sets the graph's opsets. `graph` must outlive the reader.
  GraphReader(Graph& graph, const onnx::ModelProto& model);

  // Makes a value known by its name, which must be new.
  absl::Status Define(ValueId id);
  absl::StatusOr<ValueId> Find(const std::string& name) const;

  // Pins the node if no backend may have it.
  absl::Status AddNode(const onnx::NodeProto& proto, int position = -1);

 private:
  GraphReader(Graph& body, const Graph& top) : graph_(body), top_(top) {}

  absl::Status ReadAttributes(const onnx::NodeProto& proto, Node& node) const;
  absl::Status ReadBody(const onnx::GraphProto& proto, const std::vector<std::string>& captured);

  Graph& graph_;
  const Graph& top_;
  absl::flat_hash_map<std::string, ValueId> values_;
};

}  // namespace kerf
