#include "core/caffe2/infer_shapes.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/caffe2/infer_bodies.h"
#include "core/caffe2/input_types.h"
#include "core/caffe2/ops/op_def.h"
#include "core/caffe2/ops/packed.h"

namespace kerf {
namespace {

std::string WhyUnknown(const Node& node) {
  if (node.domain == kCaffe2Domain) return "kerf has no rule for this op type";
  const std::string_view engine = std::string_view(node.domain).substr(kCaffe2Domain.size() + 1);
  return absl::StrCat("its engine ", Quote(engine), " may compute something else");
}

class Inference {
 public:
  Inference(Graph& graph, const Spec& spec, const std::vector<bool>& blocked)
      : graph_(graph), spec_(spec), blocked_(blocked) {}

  absl::StatusOr<ShapeGaps> Run() && {
    KERF_RETURN_IF_ERROR(ApplyHints(graph_, spec_));
    FindHintedResults();
    gaps_.of_node.resize(graph_.nodes().size());
    gaps_.of_value.resize(graph_.values().size());
    // An op may determine an input that an earlier op has already missed.
    KERF_ASSIGN_OR_RETURN(const bool assumed_late, Sweep());
    if (assumed_late) KERF_RETURN_IF_ERROR(Sweep().status());
    for (const ValueId id : graph_.inputs()) {
      gaps_.of_value[id] = graph_.value(id).type ? "" : Cause(id);
    }
    KERF_RETURN_IF_ERROR(CheckInputsHaveShapes());
    return std::move(gaps_);
  }

 private:
  // A hint for a blob that is not an input is about the blob's last value.
  void FindHintedResults() {
    absl::flat_hash_map<std::string_view, const Hint*> hints;
    for (const Hint& hint : spec_.inputs) hints[hint.name] = &hint;
    for (const ValueId id : graph_.inputs()) hints.erase(graph_.value(id).name);
    for (auto id = static_cast<ValueId>(graph_.values().size()); id-- > 0 && !hints.empty();) {
      if (const auto hint = hints.extract(graph_.value(id).name)) hinted_[id] = hint.mapped();
    }
  }

  void FallBackOnHint(ValueId id) {
    const auto hint = hinted_.find(id);
    if (hint == hinted_.end() || gaps_.of_value[id].empty()) return;
    graph_.value(id).type = HintedType(*hint->second, id, DimKind::kUnknown, spec_);
    gaps_.of_value[id].clear();
  }

  absl::StatusOr<bool> Sweep() {
    bool assumed_late = false;
    std::vector<bool> read(graph_.values().size());
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      if (FirstUntyped(node) != kNoValue) {
        for (const ValueId input : AssumeInputs(graph_, node, spec_)) assumed_late |= read[input];
      }
      for (const ValueId input : node.inputs) read[input] = true;
      KERF_RETURN_IF_ERROR(InferNode(id));
      for (const ValueId output : node.outputs) FallBackOnHint(output);
    }
    return assumed_late;
  }

  absl::Status InferNode(NodeId id) {
    const Node& node = graph_.node(id);
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
    if (!node.bodies.empty()) return InferControlFlow(id);
    if (def == nullptr) return GiveUp(id, WhyUnknown(node));
    if (const ValueId untyped = FirstUntyped(node); untyped != kNoValue) {
      const std::string cause = Cause(untyped);
      gaps_.of_node[id] = absl::StrCat("the shape of ", Quote(graph_.value(untyped).name),
                                       " is not known: ", cause);
      for (const ValueId output : node.outputs) gaps_.of_value[output] = cause;
      return absl::OkStatus();
    }
    try {
      Record(id, caffe2_ops::Infer(*def, caffe2_ops::Op(graph_, node)));
      return absl::OkStatus();
    } catch (const caffe2_ops::OpError& error) {
      if (!error.misfit() || blocked_[id] || !ReadsWeight(node)) return GiveUp(id, error.what());
      return Invalid("%s: %s; correct the shape hints, or send the matching weights",
                     Describe(node), error.what());
    }
  }

  absl::Status InferControlFlow(NodeId id) {
    InferThroughBodies(graph_, id);
    KERF_RETURN_IF_ERROR(GiveUp(id, "its nets do not give the blob one known shape"));
    for (const ValueId output : graph_.node(id).outputs) {
      if (graph_.value(output).type) gaps_.of_value[output].clear();
    }
    return absl::OkStatus();
  }

  void Record(NodeId id, caffe2_ops::Results results) {
    const Node& node = graph_.node(id);
    gaps_.of_node[id].clear();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      gaps_.of_value[node.outputs[i]] =
          i < results.size() ? "" : Describe(node) + " puts no tensor in it";
    }
    caffe2_ops::Assign(std::move(results), node, graph_);
  }

  absl::Status GiveUp(NodeId id, const std::string& why) {
    gaps_.of_node[id] = why;
    for (const ValueId output : graph_.node(id).outputs) {
      gaps_.of_value[output] = absl::StrCat(Describe(graph_.node(id)), ": ", why);
    }
    return absl::OkStatus();
  }

  absl::Status CheckInputsHaveShapes() const {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
      if (def == nullptr || !def->lower || def->offload != Offload::kAlways ||
          caffe2_ops::IsPackedFC(node) || blocked_[id] || !node.pinned.empty())
        continue;
      for (const ValueId input : node.inputs) {
        const Value& value = graph_.value(input);
        if (value.type || value.role != Value::Role::kInput) continue;
        return Invalid(
            "%s reads %s, which has no shape; give one with --input NAME=DIMS, or list the blob "
            "under \"inputs\" or \"weights\" in the spec",
            Describe(node), Quote(value.name));
      }
    }
    return absl::OkStatus();
  }

  ValueId FirstUntyped(const Node& node) const {
    const auto found = std::ranges::find_if(
        node.inputs, [this](ValueId id) { return !graph_.value(id).type.has_value(); });
    return found == node.inputs.end() ? kNoValue : *found;
  }

  bool ReadsWeight(const Node& node) const {
    return std::ranges::any_of(
        node.inputs, [this](ValueId id) { return graph_.value(id).role == Value::Role::kWeight; });
  }

  std::string Cause(ValueId untyped) const {
    const Value& value = graph_.value(untyped);
    if (value.role == Value::Role::kResult) return gaps_.of_value[untyped];
    return absl::StrCat("input ", Quote(value.name), " has no hint");
  }

  Graph& graph_;
  const Spec& spec_;
  const std::vector<bool>& blocked_;
  absl::flat_hash_map<ValueId, const Hint*> hinted_;
  ShapeGaps gaps_;
};

}  // namespace

absl::StatusOr<ShapeGaps> InferShapes(Graph& graph, const Spec& spec,
                                      const std::vector<bool>& blocked) {
  return Inference(graph, spec, blocked).Run();
}

absl::Status VerifyShapes(const Graph& graph) {
  const auto typed = [&](ValueId id) { return graph.value(id).type.has_value(); };
  for (const Node& node : graph.nodes()) {
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
    if (def == nullptr || !std::ranges::all_of(node.inputs, typed)) continue;
    caffe2_ops::Results results;
    try {
      results = caffe2_ops::Infer(*def, caffe2_ops::Op(graph, node));
    } catch (const caffe2_ops::OpError&) {
      continue;  // The rule promises nothing about this op.
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Value& output = graph.value(node.outputs[i]);
      if (output.type != results[i].type) {
        return Invalid("%s: %s should be %s", Describe(node), Quote(output.name),
                       results[i].type.ToString());
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace kerf
