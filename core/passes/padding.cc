#include "core/passes/padding.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "base/text.h"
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
  if (!VariesByRows(type)) {
    return Unsupported("%s, %s, varies in more than its rows", Quote(value.name), type.ToString());
  }
  return absl::OkStatus();
}

}  // namespace

bool VariesByRows(const TensorType& type) {
  if (type.dims.empty()) return false;
  const Dim& rows = type.dims[0];
  return rows.bound() != kUnbounded && rows.offset() == 0 && rows.terms().size() == 1 &&
         rows.terms()[0].factors.size() == 1 &&
         std::all_of(type.dims.begin() + 1, type.dims.end(), std::mem_fn(&Dim::is_constant));
}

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
  const auto has_rows = [&](ValueId id) { return varies(id) || HasFixedElements(graph.value(id)); };
  if (symbols.size() == 1 && std::ranges::any_of(node.reads(), varies) &&
      std::ranges::all_of(results, has_rows) && DialectOf(graph).HasIndependentRows(graph, node)) {
    return absl::OkStatus();
  }
  return Unsupported("padding would change an op that mixes rows");
}

}  // namespace kerf
