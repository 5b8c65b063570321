#include "core/model.h"

#include <numeric>

#include "base/status.h"
#include "core/caffe2/dialect.h"
#include "core/caffe2/model.h"
#include "core/onnx/dialect.h"
#include "core/onnx/model.h"
#include "core/passes/lower.h"

namespace kerf {

const Dialect& DialectOf(const Graph& graph) {
  return graph.is_onnx() ? OnnxDialect() : Caffe2Dialect();
}

const Dialect& DialectOf(const Node& node) {
  return node.domain == kCaffe2Domain ? Caffe2Dialect() : OnnxDialect();
}

ModelFormat FormatOf(const Graph& graph) { return DialectOf(graph).format(); }

ModelFormat FormatOf(std::string_view model) {
  return caffe2::IsModel(model) ? ModelFormat::kNetDef : ModelFormat::kOnnx;
}

std::string WriteModel(const Graph& graph) {
  return FormatOf(graph) == ModelFormat::kOnnx ? WriteOnnx(graph) : caffe2::WriteModel(graph);
}

absl::StatusOr<Graph> ReadModel(std::string_view model) {
  if (FormatOf(model) == ModelFormat::kNetDef) return caffe2::ReadModel(model);
  return ReadOnnx(model);
}

absl::StatusOr<Graph> LowerModelToOnnx(const Graph& graph) {
  std::vector<NodeId> all(graph.nodes().size());
  std::iota(all.begin(), all.end(), 0);
  KERF_ASSIGN_OR_RETURN(Lowered lowered, Lower(graph, all, graph.outputs(), ModelFormat::kOnnx));
  return std::move(lowered.graph);
}

}  // namespace kerf
