#include "core/ir/graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace kerf {

bool HasFixedElements(const Value& value) {
  return value.elements && std::ranges::all_of(*value.elements, &Dim::is_constant);
}

ValueId Graph::AddValue(Value::Role role, std::string name, std::optional<TensorType> type) {
  values_.emplace_back(std::move(name), role, kNoNode, std::move(type));
  return static_cast<ValueId>(values_.size() - 1);
}

ValueId Graph::AddInput(std::string name, std::optional<TensorType> type) {
  return inputs_.emplace_back(AddValue(Value::Role::kInput, std::move(name), std::move(type)));
}

ValueId Graph::AddWeight(std::string name, std::optional<TensorType> type) {
  return weights_.emplace_back(AddValue(Value::Role::kWeight, std::move(name), std::move(type)));
}

const Node& Graph::AddNode(Node node, std::vector<std::string> output_names) {
  const Node& added = AddNode(std::move(node), output_names.size());
  for (size_t i = 0; i < output_names.size(); ++i)
    value(added.outputs[i]).name = std::move(output_names[i]);
  return added;
}

const Node& Graph::AddNode(Node node, size_t outputs) {
  node.outputs.resize(outputs);
  for (ValueId& output : node.outputs) {
    output = static_cast<ValueId>(values_.size());
    values_.emplace_back().producer = node_count();
  }
  return nodes_.emplace_back(std::move(node));
}

void Graph::Reserve(size_t nodes, size_t values) {
  nodes_.reserve(nodes);
  values_.reserve(values);
}

const TensorType& Graph::type(ValueId id) const {
  return values_[id].type.value();  // NOLINT(bugprone-unchecked-optional-access): it throws.
}

SymbolBounds Graph::Symbols() const {
  SymbolBounds bounds;
  const auto collect = [&](const Shape& dims) {
    for (const Dim& dim : dims) dim.AddSymbolsTo(bounds);
  };
  for (const Value& value : values_) {
    if (value.type) collect(value.type->dims);
    if (value.elements) collect(*value.elements);
  }
  return bounds;
}

std::string Describe(const Node& node) {
  if (node.position < 0) return Printable(node.op);
  return absl::StrCat(Printable(node.op), " (op ", node.position, ")");
}

}  // namespace kerf
