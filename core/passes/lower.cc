#include "core/passes/lower.h"

#include "absl/container/flat_hash_map.h"
#include "base/name_pool.h"
#include "base/size_outputs.h"
#include "base/status.h"
#include "core/ir/dialect.h"
#include "core/ir/rewrite.h"

namespace kerf {
namespace {

class Lowerer {
 public:
  Lowerer(const Graph& source, ModelFormat format, size_t nodes)
      : source_(source),
        dialect_(DialectOf(source)),
        format_(format),
        target_(dialect_.NewTarget(source, format)) {
    // Most ops become one or two, and have about one weight.
    target_.Reserve(2 * nodes, 4 * nodes);
    translated_.reserve(3 * nodes);
  }

  absl::Status Add(const Node& node) {
    KERF_ASSIGN_OR_RETURN(
        const std::vector<ValueId> results,
        dialect_.Lower(source_, node, [this](ValueId id) { return Translate(id); }, target_));
    for (size_t i = 0; i < std::min(node.outputs.size(), results.size()); ++i) {
      translated_[node.outputs[i]] = results[i];
      Value& result = target_.value(results[i]);
      if (result.role == Value::Role::kResult) result.name = source_.value(node.outputs[i]).name;
    }
    return absl::OkStatus();
  }

  void Return(ValueId id) {
    ValueId output = Translate(id);
    // Only inputs, weights and earlier outputs have types, and ONNX wants outputs distinct.
    if (target_.value(output).has_type()) {
      output = target_.AddNode({.op = "Identity", .inputs = {output}}, {""}).outputs[0];
    }
    target_.value(output).name = source_.value(id).name;
    CopyType(id, output);
    target_.AddOutput(output);
    outputs_.push_back(id);
  }

  Lowered Finish() && {
    const std::vector<bool> needed = NeededValues(target_);
    Lowered result{.outputs = std::move(outputs_)};
    for (const auto& [lowered, original] : arguments_) {
      const bool weight = target_.value(lowered).role == Value::Role::kWeight;
      if (needed[lowered]) (weight ? result.weights : result.inputs).push_back(original);
    }
    target_ = Pruned(std::move(target_), needed);
    NameValues();
    result.graph = std::move(target_);
    return result;
  }

 private:
  void CopyType(ValueId original, ValueId lowered) {
    target_.value(lowered).type = source_.value(original).type;
    target_.value(lowered).opaque_type = source_.value(original).opaque_type;
  }

  ValueId Translate(ValueId id) {
    const auto [entry, is_new] = translated_.try_emplace(id);
    if (!is_new) return entry->second;
    const Value& value = source_.value(id);
    if (value.contents) {
      Node constant{.op = "Constant", .attrs = {{"value", *value.contents}}};
      return entry->second = target_.AddNode(std::move(constant), {value.name}).outputs[0];
    }
    entry->second = value.role == Value::Role::kWeight ? target_.AddWeight(value.name, value.type)
                                                       : target_.AddInput(value.name);
    CopyType(id, entry->second);
    // The reader of a NetDef infers its shapes again.
    if (format_ == ModelFormat::kNetDef) target_.value(entry->second).elements = value.elements;
    arguments_.emplace_back(entry->second, id);
    return entry->second;
  }

  // Weights go first and keep their names, since Caffe2 passes them under those.
  void NameValues() {
    NamePool names(target_.values().size());
    std::vector<bool> named(target_.values().size());
    const auto name = [&](ValueId id) {
      if (named[id]) return;
      named[id] = true;
      Value& value = target_.value(id);
      const bool reserved =
          value.role != Value::Role::kWeight && value.name.starts_with(size_outputs::kPrefix);
      if (reserved) value.name.insert(0, "_");
      value.name = names.Take(value.name);
    };
    for (const auto* ids : {&target_.weights(), &target_.inputs(), &target_.outputs()}) {
      for (const ValueId id : *ids) name(id);
    }
    for (ValueId id = 0; id < std::ssize(named); ++id) name(id);
  }

  const Graph& source_;
  const Dialect& dialect_;
  ModelFormat format_;
  Graph target_;
  absl::flat_hash_map<ValueId, ValueId> translated_;
  std::vector<std::pair<ValueId, ValueId>> arguments_;  // Lowered and original.
  std::vector<ValueId> outputs_;
};

}  // namespace

std::vector<int> CountReads(const Graph& graph) {
  std::vector<int> reads(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.reads()) ++reads[id];
  }
  for (const ValueId id : graph.outputs()) ++reads[id];
  return reads;
}

std::vector<ValueId> ReadElsewhere(const Graph& graph, std::span<const NodeId> nodes,
                                   std::span<const int> reads) {
  absl::flat_hash_map<ValueId, int> reads_inside(2 * nodes.size());
  for (const NodeId id : nodes) {
    for (const ValueId input : graph.node(id).inputs) ++reads_inside[input];
  }
  std::vector<ValueId> values;
  for (const NodeId id : nodes) {
    for (const ValueId output : graph.node(id).outputs) {
      if (reads[output] > reads_inside[output]) values.push_back(output);
    }
  }
  return values;
}

absl::StatusOr<Lowered> Lower(const Graph& graph, std::span<const NodeId> nodes,
                              std::span<const ValueId> outputs, ModelFormat format) {
  Lowerer lowerer(graph, format, nodes.size());
  for (const NodeId id : nodes) KERF_RETURN_IF_ERROR(lowerer.Add(graph.node(id)));
  for (const ValueId id : outputs) lowerer.Return(id);
  return std::move(lowerer).Finish();
}

}  // namespace kerf
