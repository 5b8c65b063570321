#include "core/passes/oracle.h"

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/rewrite.h"
#include "core/ir/signature.h"
#include "core/ir/text_form.h"
#include "core/model.h"
#include "core/passes/lower.h"

namespace kerf {
namespace {

absl::Status Memoized(const Backend& backend, std::string question,
                      absl::FunctionRef<absl::Status()> ask) {
  if (std::optional<absl::Status> known = backend.answers().Find(question)) return *known;
  absl::Status answer = ask();
  backend.answers().Add(std::move(question), answer);
  return answer;
}

}  // namespace

Digest StructureOf(const Graph& graph) { return Digest::Of(PrintAnonymized(graph)); }

absl::Status Oracle::Ask(int backend, const Graph& graph, const Digest& structure) const {
  const Target& target = targets_[backend];
  if (WeightBytes(graph) > target.traits.max_graph_bytes) {
    return Attribute(backend, Unsupported("a graph's weights may have at most %d bytes",
                                          target.traits.max_graph_bytes));
  }
  if (std::cmp_greater(graph.inputs().size() + graph.weights().size() + graph.outputs().size(),
                       target.traits.max_graph_tensors)) {
    return TooWide(backend);
  }
  const auto ask = [&] {
    return target.backend->Supports(
        WriteModel(Anonymized(target.traits.fixed_shapes ? AtBounds(graph) : graph)));
  };
  const auto ask_for_any_bounds = [&] {
    if (!target.traits.ignores_bounds || target.traits.fixed_shapes) return ask();
    return Memoized(*target.backend, Digest::Of(PrintAnonymizedWithoutBounds(graph)).hex(), ask);
  };
  return Attribute(backend,
                   Memoized(*target.backend, structure.hex() + target.mode(), ask_for_any_bounds));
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

absl::Status Oracle::TooWide(int backend) const {
  return Attribute(backend, Unsupported("a graph may have at most %d inputs, weights and outputs",
                                        traits(backend).max_graph_tensors));
}

absl::Status Oracle::Attribute(int backend, const absl::Status& answer) const {
  if (answer.ok()) return answer;
  return Within("backend " + Quote(targets_[backend].backend->name()), answer);
}

}  // namespace kerf
