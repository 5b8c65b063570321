#include "core/passes/padding.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "core/batch/prove.h"
#include "core/batch/trace.h"
#include "core/ir/dialect.h"

namespace kerf {
namespace {

absl::Status CheckOnlyRowsVary(const Value& value) {
  if (!value.type) return Unsupported("%s has no shape", Quote(value.name));
  const TensorType& type = *value.type;
  if (type.MaxBytes() == kUnbounded) {
    return Unsupported("%s has no bound", Quote(value.name));
  }
  if (value.elements && !HasFixedElements(value)) {
    return Unsupported("%s holds a real size", Quote(value.name));
  }
  if (type.is_static()) return absl::OkStatus();
  if (!batch::VariesByRows(type)) {
    return Unsupported("%s, %s, varies in more than its rows", Quote(value.name), type.ToString());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPaddable(const Graph& graph, const Node& node, std::span<const ValueId> results) {
  std::set<std::string> symbols;
  for (const std::span<const ValueId> values : {std::span<const ValueId>(node.inputs), results}) {
    for (const ValueId id : values) {
      if (id == kNoValue) continue;
      KERF_RETURN_IF_ERROR(CheckOnlyRowsVary(graph.value(id)));
      const TensorType& type = graph.type(id);
      if (!type.is_static()) symbols.insert(type.dims[0].terms()[0].factors[0].name);
    }
  }
  if (!node.bodies.empty()) return Unsupported("a subgraph's shapes may vary");
  if (symbols.empty()) return absl::OkStatus();
  const auto varies = [&](ValueId id) { return !graph.type(id).is_static(); };
  if (symbols.size() > 1 || std::ranges::none_of(node.reads(), varies))
    return Unsupported("padding would change an op that mixes rows");
  KERF_RETURN_IF_ERROR(CheckRowsStayApart(graph, node, results));
  const auto has_integer_rows = [&](ValueId id) {
    return varies(id) && absl::StrContains(Info(graph.type(id).dtype).name, "int");
  };
  if (std::ranges::any_of(node.reads(), has_integer_rows) &&
      !DialectOf(graph).TakesPaddedIntegers(graph, node))
    return Unsupported("padding could give it an invalid index or divisor");
  return absl::OkStatus();
}

}  // namespace kerf
