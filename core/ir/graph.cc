#include "core/ir/graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace kerf {

bool HasFixedElements(const Value& value) {
  return value.elements && std::ranges::all_of(*value.elements, &Dim::is_constant);
}

ValueId Graph::AddValue(Value value) {
  values_.push_back(std::move(value));
  return static_cast<ValueId>(values_.size() - 1);
}

ValueId Graph::AddInput(std::string name, std::optional<TensorType> type) {
  return inputs_.emplace_back(
      AddValue({.name = std::move(name), .role = Value::Role::kInput, .type = std::move(type)}));
}

ValueId Graph::AddWeight(std::string name, std::optional<TensorType> type) {
  return weights_.emplace_back(
      AddValue({.name = std::move(name), .role = Value::Role::kWeight, .type = std::move(type)}));
}

const Node& Graph::AddNode(Node node, std::vector<std::string> output_names) {
  node.outputs.clear();
  for (std::string& name : output_names) {
    node.outputs.push_back(AddValue({.name = std::move(name), .producer = node_count()}));
  }
  return nodes_.emplace_back(std::move(node));
}

const TensorType& Graph::type(ValueId id) const {
  return values_[id].type.value();  // NOLINT(bugprone-unchecked-optional-access): it throws.
}

SymbolBounds Graph::Symbols() const {
  SymbolBounds bounds;
  const auto collect = [&](const Shape& dims) {
    for (const Dim& dim : dims) {
      for (const Dim::Term& term : dim.terms()) {
        for (const Symbol& symbol : term.factors) bounds.try_emplace(symbol.name, symbol.bound);
      }
    }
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
