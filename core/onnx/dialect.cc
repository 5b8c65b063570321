#include "core/onnx/dialect.h"

#include "core/onnx/ops/products.h"
#include "core/onnx/ops/rows.h"

namespace kerf {
namespace {

// A model must import the default domain, even if it has no op of it.
constexpr int64_t kOpsetOfUnusedDomain = 17;

// Only those that are used, so that the source's other imports do not change a fingerprint.
void ImportOpsets(const Graph& source, const Node& node, Graph& target) {
  target.SetOpset(node.domain, source.opsets().at(node.domain));
  for (const auto& [name, body] : node.bodies) {
    for (const Node& inner : body->nodes()) ImportOpsets(source, inner, target);
  }
}

class OnnxOps final : public Dialect {
 public:
  ModelFormat format() const override { return ModelFormat::kOnnx; }
  bool LowersTo(ModelFormat target) const override { return target == ModelFormat::kOnnx; }
  bool needs_held_weights() const override { return true; }
  bool allocates_at_bounds() const override { return false; }
  bool folds_constants() const override { return true; }

  std::string WhyOnHost(const Graph& /*graph*/, const Node& /*node*/,
                        bool /*offload_lookups*/) const override {
    return "";
  }

  Offload OffloadOf(const Node& /*node*/) const override { return Offload::kAlways; }

  Dim ProductsOf(const Graph& graph, const Node& node) const override {
    return onnx_ops::ProductsOf(graph, node);
  }

  bool HasIndependentRows(const Graph& /*graph*/, const Node& /*node*/) const override {
    return false;
  }

  bool TakesPaddedIntegers(const Graph& graph, const Node& node) const override {
    return onnx_ops::TakesPaddedIntegers(graph, node);
  }

  std::optional<Segments> SegmentsOf(const Node& /*node*/) const override { return std::nullopt; }

  Graph NewTarget(const Graph& source, ModelFormat /*target*/) const override {
    const auto imported = source.opsets().find("");
    Graph graph;
    graph.SetOpset("", imported == source.opsets().end() ? kOpsetOfUnusedDomain : imported->second);
    return graph;
  }

  absl::StatusOr<std::vector<ValueId>> Lower(const Graph& source, const Node& node,
                                             const Translate& translate,
                                             Graph& target) const override {
    ImportOpsets(source, node, target);
    return Copy(source, node, translate, target);
  }
};

}  // namespace

const Dialect& OnnxDialect() {
  static const OnnxOps kDialect;
  return kDialect;
}

}  // namespace kerf
