#include "core/passes/lower.h"

#include "absl/container/flat_hash_map.h"
#include "core/base/name_pool.h"
#include "core/base/size_outputs.h"
#include "core/base/status.h"
#include "core/ir/rewrite.h"
#include "core/ops/op_def.h"

namespace kerf {
namespace {

class Lowerer {
 public:
  explicit Lowerer(const Graph& source) : source_(source) { onnx_.SetOpset("", ops::kOpset); }

  absl::Status Add(const Node& node) {
    ops::Lowering lowering(source_, node, onnx_, [this](ValueId id) { return Translate(id); });
    try {
      ops::FindOp(node)->lower(lowering);
    } catch (const ops::OpError& error) {
      return absl::UnimplementedError(error.what());
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId lowered = lowering.outputs()[i];
      translated_[node.outputs[i]] = lowered;
      if (lowered == kNoValue || onnx_.value(lowered).role != Value::Role::kResult) continue;
      onnx_.value(lowered).name = source_.value(node.outputs[i]).name;
    }
    return absl::OkStatus();
  }

  bool Computes(ValueId id) const { return translated_.at(id) != kNoValue; }

  void Return(ValueId id) {
    ValueId output = translated_.at(id);
    // Only inputs, weights and earlier outputs have types, and ONNX wants outputs distinct.
    if (onnx_.value(output).type) {
      output = onnx_.AddNode({.op = "Identity", .inputs = {output}}, {""}).outputs[0];
    }
    onnx_.value(output).name = source_.value(id).name;
    onnx_.value(output).type = source_.type(id);
    onnx_.AddOutput(output);
    outputs_.push_back(id);
  }

  Lowered Finish() && {
    NameValues();
    absl::flat_hash_map<std::string_view, ValueId> source_of;
    for (const auto& [lowered, original] : arguments_) {
      source_of[onnx_.value(lowered).name] = original;
    }
    Lowered result{.graph = Pruned(onnx_), .outputs = std::move(outputs_)};
    const Graph& graph = result.graph;
    for (const ValueId id : graph.inputs())
      result.inputs.push_back(source_of[graph.value(id).name]);
    for (const ValueId id : graph.weights()) {
      result.weights.push_back(source_of[graph.value(id).name]);
    }
    return result;
  }

 private:
  ValueId Translate(ValueId id) {
    const auto [entry, is_new] = translated_.try_emplace(id);
    if (!is_new) return entry->second;
    const Value& value = source_.value(id);
    entry->second = value.role == Value::Role::kWeight ? onnx_.AddWeight(value.name, value.type)
                                                       : onnx_.AddInput(value.name, value.type);
    arguments_.emplace_back(entry->second, id);
    return entry->second;
  }

  // Weights go first and keep their names, since Caffe2 passes them under those.
  void NameValues() {
    NamePool names;
    std::vector<bool> named(onnx_.values().size());
    const auto name = [&](ValueId id) {
      if (named[id]) return;
      named[id] = true;
      Value& value = onnx_.value(id);
      const bool reserved =
          value.role != Value::Role::kWeight && value.name.starts_with(size_outputs::kPrefix);
      value.name = names.Take(reserved ? "_" + value.name : value.name);
    };
    for (const auto* ids : {&onnx_.weights(), &onnx_.inputs(), &onnx_.outputs()}) {
      for (const ValueId id : *ids) name(id);
    }
    for (ValueId id = 0; id < std::ssize(named); ++id) name(id);
  }

  const Graph& source_;
  Graph onnx_;
  absl::flat_hash_map<ValueId, ValueId> translated_;
  std::vector<std::pair<ValueId, ValueId>> arguments_;  // Lowered and original.
  std::vector<ValueId> outputs_;
};

}  // namespace

std::vector<int> CountReads(const Graph& graph) {
  std::vector<int> reads(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.inputs) ++reads[id];
  }
  for (const ValueId id : graph.outputs()) ++reads[id];
  return reads;
}

absl::StatusOr<Lowered> Lower(const Graph& graph, std::span<const NodeId> nodes,
                              std::span<const int> reads) {
  Lowerer lowerer(graph);
  absl::flat_hash_map<ValueId, int> reads_inside;
  for (const NodeId id : nodes) {
    KERF_RETURN_IF_ERROR(lowerer.Add(graph.node(id)));
    for (const ValueId input : graph.node(id).inputs) ++reads_inside[input];
  }
  for (const NodeId id : nodes) {
    for (const ValueId output : graph.node(id).outputs) {
      if (reads[output] > reads_inside[output]) lowerer.Return(output);
    }
  }
  return std::move(lowerer).Finish();
}

absl::StatusOr<Lowered> LowerAlone(const Graph& graph, NodeId node) {
  Lowerer lowerer(graph);
  KERF_RETURN_IF_ERROR(lowerer.Add(graph.node(node)));
  for (const ValueId output : graph.node(node).outputs) {
    if (lowerer.Computes(output)) lowerer.Return(output);
  }
  return std::move(lowerer).Finish();
}

}  // namespace kerf
