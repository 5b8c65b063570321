#include "core/passes/oracle.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ir/rewrite.h"
#include "core/ir/signature.h"
#include "core/ir/text_form.h"
#include "core/model.h"
#include "core/passes/lower.h"

namespace kerf {

Digest StructureOf(const Graph& graph) { return Digest::Of(PrintAnonymized(graph)); }

absl::Status Oracle::Ask(int backend, const Graph& graph, const Digest& structure) const {
  const Target& target = targets_[backend];
  if (WeightBytes(graph) > target.traits.max_graph_bytes) {
    return Attribute(backend, Unsupported("a graph's weights may have at most %d bytes",
                                          target.traits.max_graph_bytes));
  }
  if (std::cmp_greater(graph.inputs().size() + graph.weights().size() + graph.outputs().size(),
                       target.traits.max_graph_tensors)) {
    return Attribute(backend, Unsupported("a graph may have at most %d inputs, weights and outputs",
                                          target.traits.max_graph_tensors));
  }
  std::string question = structure.hex() + target.mode();
  std::optional<absl::Status> answer = target.backend->answers().Find(question);
  if (!answer) {
    answer = target.backend->Supports(
        WriteModel(Anonymized(target.traits.fixed_shapes ? AtBounds(graph) : graph)));
    target.backend->answers().Add(std::move(question), *answer);
  }
  return Attribute(backend, *answer);
}

// Only a yes is kept by signature. A lowering's reason to give up has the net's own names in it.
absl::Status Oracle::AskOp(int backend, const Graph& graph, NodeId id,
                           std::span<const ValueId> results) const {
  const Target& target = targets_[backend];
  std::optional<std::string> question = OpSignature(graph, graph.node(id), results);
  if (question) *question += target.mode();
  if (question && target.backend->answers().Find(*question)) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(const Lowered lowered,
                        Lower(graph, {&id, 1}, results, target.traits.format));
  KERF_RETURN_IF_ERROR(Ask(backend, lowered.graph, StructureOf(lowered.graph)));
  if (question) target.backend->answers().Add(*question, absl::OkStatus());
  return absl::OkStatus();
}

absl::Status Oracle::Attribute(int backend, const absl::Status& answer) const {
  if (answer.ok()) return answer;
  return Within("backend " + Quote(targets_[backend].backend->name()), answer);
}

}  // namespace kerf
