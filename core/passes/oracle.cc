#include "core/passes/oracle.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ir/rewrite.h"
#include "core/ir/signature.h"
#include "core/ir/text_form.h"
#include "core/model.h"

namespace kerf {

absl::Status Oracle::Ask(int backend, const Graph& graph) {
  const Target& target = targets_[backend];
  if (WeightBytes(graph) > target.traits.max_graph_bytes) {
    return Attribute(backend, Unsupported("a graph's weights may have at most %d bytes",
                                          target.traits.max_graph_bytes));
  }
  const Graph anonymous =
      target.traits.fixed_shapes ? Anonymized(AtBounds(graph)) : Anonymized(graph);
  const auto [entry, is_new] = answers_.try_emplace({backend, PrintGraph(anonymous)});
  if (is_new) entry->second = Attribute(backend, target.backend->Supports(WriteModel(anonymous)));
  return entry->second;
}

absl::Status Oracle::Attribute(int backend, const absl::Status& answer) const {
  if (answer.ok()) return answer;
  return Within("backend " + Quote(targets_[backend].backend->name()), answer);
}

}  // namespace kerf
