#include "core/ir/verify.h"

#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

bool IsWellFormed(const Tensor& tensor) {
  return ByteSize(tensor.dtype, tensor.dims) == static_cast<int64_t>(tensor.bytes.size());
}

absl::Status VerifyType(const TensorType& type, const SymbolBounds& symbols) {
  if (type.dims.size() > kMaxRank) {
    return Invalid("has %d dimensions; the limit is %d", type.dims.size(), kMaxRank);
  }
  for (const Dim& dim : type.dims) {
    if (dim.offset() < 0) return Invalid("has the negative dimension %s", dim.ToString());
    for (const Dim::Term& term : dim.terms()) {
      for (const Symbol& symbol : term.factors) {
        if (symbols.at(symbol.name) != symbol.bound) {
          return Invalid("gives %s a second bound", Quote(symbol.name));
        }
      }
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyValue(const Value& value, const SymbolBounds& symbols) {
  if (value.type) KERF_RETURN_IF_ERROR(VerifyType(*value.type, symbols));
  if (value.role == Value::Role::kWeight && !(value.type && value.type->is_static())) {
    return Invalid("is a weight without a static type");
  }
  if (value.contents && !IsWellFormed(*value.contents)) {
    return Invalid("has contents that do not fill its shape");
  }
  if (value.elements && !(value.type && Product(value.type->dims) == std::ssize(*value.elements))) {
    return Invalid("has elements that do not fill its shape");
  }
  return absl::OkStatus();
}

absl::Status VerifyNode(const Graph& graph, NodeId id, std::vector<bool>& defined) {
  const auto exists = [&](ValueId value) { return value >= 0 && value < std::ssize(defined); };
  const Node& node = graph.node(id);
  for (const ValueId input : node.inputs) {
    if (input == kNoValue) continue;
    if (!exists(input)) return Invalid("reads a value that does not exist");
    if (!defined[input]) {
      return Invalid("reads %s before it is defined", Quote(graph.value(input).name));
    }
  }
  for (const ValueId output : node.outputs) {
    if (!exists(output) || defined[output] || graph.value(output).producer != id) {
      return Invalid("writes a value that is not its own");
    }
    defined[output] = true;
  }
  if (node.captures < 0 || node.captures > std::ssize(node.inputs)) {
    return Invalid("captures more values than it reads");
  }
  for (const ValueId input : std::span(node.inputs).last(node.captures)) {
    if (input == kNoValue) return Invalid("captures a value that is left out");
  }
  for (const auto& [name, body] : node.bodies) {
    if (node.captures > std::ssize(body->inputs()))
      return Invalid("%s lacks its captures", Quote(name));
    KERF_RETURN_IF_ERROR(Within(Quote(name), Verify(*body)));
  }
  for (const auto& [name, attr] : node.attrs) {
    const auto* tensor = std::get_if<Tensor>(&attr);
    if (tensor != nullptr && !IsWellFormed(*tensor)) {
      return Invalid("attribute %s has elements that do not fill its shape", Quote(name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const Graph& graph) {
  const SymbolBounds symbols = graph.Symbols();
  std::vector<bool> defined;
  for (const Value& value : graph.values()) {
    if (const absl::Status status = VerifyValue(value, symbols); !status.ok()) {
      return Invalid("%s %s", Quote(value.name), status.message());
    }
    defined.push_back(value.role == Value::Role::kInput || value.role == Value::Role::kWeight);
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (const absl::Status status = VerifyNode(graph, id, defined); !status.ok()) {
      return Within(Describe(graph.node(id)), status);
    }
  }
  for (const ValueId output : graph.outputs()) {
    if (output < 0 || output >= std::ssize(defined) || !defined[output]) {
      return Invalid("the graph returns a value that nothing defines");
    }
  }
  return absl::OkStatus();
}

}  // namespace kerf
