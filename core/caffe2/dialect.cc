#include "core/caffe2/dialect.h"

#include <algorithm>

#include "core/caffe2/ops/op_def.h"

namespace kerf {
namespace {

using caffe2_ops::FindOp;
using caffe2_ops::OpDef;
using caffe2_ops::OpError;

// max_seq_size is 1 unless the caller gives it, which a net whose lookups ran on the host never
// needed.
bool IsListWithoutBound(const Value& value) {
  return value.type && value.type->dims.size() == 1 &&
         value.type->dims[0].kind() == DimKind::kSeq && value.type->dims[0].bound() == 1;
}

class Caffe2Ops final : public Dialect {
 public:
  ModelFormat format() const override { return ModelFormat::kNetDef; }
  bool LowersTo(ModelFormat /*target*/) const override { return true; }
  bool needs_held_weights() const override { return false; }
  bool allocates_at_bounds() const override { return true; }
  bool folds_constants() const override { return false; }

  std::string WhyOnHost(const Graph& graph, const Node& node, bool offload_lookups) const override {
    const OpDef* def = FindOp(node);
    if (def == nullptr || !def->lower) return "kerf has no lowering for this op type";
    if (offload_lookups || def->offload == Offload::kAlways) return "";
    if (def->offload == Offload::kOnRequest)
      return "this sparse op is faster in Caffe2; --offload-lookups moves it all the same";
    const auto lacks_bound = [&](ValueId id) { return IsListWithoutBound(graph.value(id)); };
    if (std::ranges::any_of(node.inputs, lacks_bound) ||
        std::ranges::any_of(node.outputs, lacks_bound))
      return "its list has no bound; give the most indices of a batch with --max-seq";
    return "";
  }

  Offload OffloadOf(const Node& node) const override {
    const OpDef* def = FindOp(node);
    return def == nullptr ? Offload::kAlways : def->offload;
  }

  Dim ProductsOf(const Graph& graph, const Node& node) const override {
    const OpDef* def = FindOp(node);
    if (def == nullptr || !def->depth || node.outputs.empty() || !graph.value(node.outputs[0]).type)
      return 0;
    try {
      return def->depth(caffe2_ops::Op(graph, node)) * Product(graph.type(node.outputs[0]).dims);
    } catch (const OpError&) {
      return 0;  // The output's type is from a hint.
    }
  }

  bool HasIndependentRows(const Graph& graph, const Node& node) const override {
    const OpDef& def = *FindOp(node);
    try {
      return def.rows_independent && def.rows_independent(caffe2_ops::Op(graph, node));
    } catch (const OpError&) {
      return false;
    }
  }

  bool TakesPaddedIntegers(const Graph& graph, const Node& node) const override {
    return HasIndependentRows(graph, node);
  }

  std::optional<Segments> SegmentsOf(const Node& node) const override {
    return FindOp(node)->segments;
  }

  Graph NewTarget(const Graph& /*source*/, ModelFormat target) const override {
    Graph graph;
    if (target == ModelFormat::kOnnx) graph.SetOpset("", caffe2_ops::kOpset);
    return graph;
  }

  absl::StatusOr<std::vector<ValueId>> Lower(const Graph& source, const Node& node,
                                             const Translate& translate,
                                             Graph& target) const override {
    if (!target.is_onnx()) return Copy(source, node, translate, target);
    try {
      caffe2_ops::Lowering lowering(source, node, target, translate);
      const OpDef& def = *FindOp(node);
      if (!def.any_dtype) lowering.RequireFloat(0);
      return def.lower(lowering).ids;
    } catch (const OpError& error) {
      return absl::UnimplementedError(error.what());
    }
  }
};

}  // namespace

const Dialect& Caffe2Dialect() {
  static const Caffe2Ops kDialect;
  return kDialect;
}

}  // namespace kerf
