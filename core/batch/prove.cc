#include "core/batch/prove.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "core/batch/assumptions.h"
#include "core/batch/recipe.h"
#include "core/onnx/fuse/find.h"
#include "core/onnx/ops/infer.h"
#include "core/onnx/ops/placement.h"
#include "core/precision/tuning.h"

namespace kerf {
namespace {

using batch::Port;
using batch::Role;

// Those with lengths or offsets, which the rules for single ops cannot follow. Gives the graph its
// types.
absl::StatusOr<std::vector<fuse::Match>> FindRaggedLookups(Graph& graph,
                                                           const batch::OnnxContext& context) {
  std::vector<OnnxType> declared(graph.values().size());
  KERF_RETURN_IF_ERROR(
      onnx_ops::InferShapes(graph, declared, context.backends, context.inference).status());
  std::vector<fuse::Match> lookups;
  for (std::vector<fuse::Match>& group : fuse::FindLookups(graph).groups) {
    std::erase_if(group, [](const fuse::Match& match) { return match.bags == kNoValue; });
    std::ranges::move(group, std::back_inserter(lookups));
  }
  return lookups;
}

// Inference must not take a symbol of the inputs for one of its own.
batch::OnnxContext ContextOf(std::span<const Backend* const> backends = {}) {
  return {.backends = backends, .inference = {.symbol_prefix = "local"}};
}

absl::StatusOr<batch::Proof> ProveOnnx(const Graph& lowered, batch::OnnxContext context) {
  const bool may_pool = std::ranges::any_of(lowered.nodes(), [](const Node& node) {
    return onnx_ops::IsOneOf(node, {"Loop", "ScatterElements"});
  });
  Graph typed = may_pool ? lowered : Graph();
  std::vector<fuse::Match> lookups;
  if (may_pool) {
    KERF_ASSIGN_OR_RETURN(lookups, FindRaggedLookups(typed, context));
  }
  const Graph& graph = may_pool ? typed : lowered;
  context.lookups = lookups;
  batch::Proof proof{batch::AssumeOfOnnx(graph, lookups)};
  KERF_ASSIGN_OR_RETURN(proof.trace, batch::TraceOnnx(graph, proof.inputs, context));
  return proof;
}

batch::Proof ProveCaffe2(const Graph& source, const Partition& partition) {
  const Lowered& lowered = partition.lowered;
  // Some inputs give only a shape, and are no longer inputs of the lowered graph.
  std::vector<ValueId> inputs = lowered.inputs;
  absl::flat_hash_set<ValueId> known(inputs.begin(), inputs.end());
  for (const NodeId id : partition.nodes) {
    const Node& node = source.node(id);
    for (const ValueId input : node.reads()) {
      const Value& value = source.value(input);
      if (value.role != Value::Role::kWeight && value.type && known.insert(input).second)
        inputs.push_back(input);
    }
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  batch::Proof proof{batch::AssumeOfCaffe2(source, inputs)};
  proof.trace = batch::TraceCaffe2(source, partition.nodes, inputs, proof.inputs, lowered.outputs);
  proof.inputs.resize(lowered.inputs.size());
  return proof;
}

bool MixesRows(Precision precision) { return Info(precision).mixes_rows; }

absl::Status CheckPadNames(const Graph& source, const TransformOptions& options) {
  std::vector<std::string> names;
  for (const ValueId id : source.inputs()) names.push_back(source.value(id).name);
  for (const auto& [name, value] : options.pad) {
    if (std::ranges::count(names, name) == 0)
      return Invalid("--pad names %s, but the model has no such input%s", Quote(name),
                     DidYouMean(name, names));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ProveBatching(const Graph& source, Plan& plan, const TransformOptions& options,
                           std::span<const Backend* const> backends) {
  KERF_RETURN_IF_ERROR(CheckPadNames(source, options));
  batch::OnnxContext context = ContextOf(backends);
  context.inference.dry_run = options.dry_run;
  std::string why_none_pads = "nothing is offloaded";
  bool any_pads = false;
  for (Partition& partition : plan.partitions) {
    absl::Status verdict = Unsupported("--adjust-batch ops has fixed its shapes");
    if (std::ranges::any_of(LowerPrecisionsIn(partition.lowered.graph), MixesRows)) {
      verdict = Unsupported("its recipe's dynamic int8 takes one scale from all rows");
    } else if (!options.adjust_batch_ops) {
      KERF_ASSIGN_OR_RETURN(const batch::Proof proof,
                            source.is_onnx() ? ProveOnnx(partition.lowered.graph, context)
                                             : ProveCaffe2(source, partition));
      verdict = batch::WriteRecipe(source, proof, options.pad, partition);
    }
    if (!verdict.ok() && !absl::IsUnimplemented(verdict)) return verdict;
    partition.batch_hazard = verdict.message();
    any_pads |= partition.pads;
    if (&partition == plan.partitions.data())
      why_none_pads = verdict.ok() ? "no partition takes those inputs as they are"
                                   : "its requests cannot be joined: " + partition.batch_hazard;
  }
  return options.pad.empty() || any_pads ? absl::OkStatus()
                                         : Invalid("--pad is of no use, since %s", why_none_pads);
}

absl::Status CheckRowsStayApart(const Graph& graph, const Node& node,
                                std::span<const ValueId> results) {
  const auto id = static_cast<NodeId>(&node - graph.nodes().data());
  std::vector<Port> outputs;
  if (graph.is_onnx()) {
    KERF_ASSIGN_OR_RETURN(const Lowered lowered,
                          Lower(graph, {&id, 1}, results, ModelFormat::kOnnx));
    std::vector<Port> inputs;
    for (const ValueId input : lowered.inputs) {
      const TensorType& type = graph.type(input);
      inputs.push_back(
          {type.is_static() ? Role() : Role::Of(batch::RowsOfSize(type.dims[0])), type.dims});
    }
    KERF_ASSIGN_OR_RETURN(batch::Trace trace, batch::TraceOnnx(lowered.graph, inputs, ContextOf()));
    outputs = std::move(trace.outputs);
  } else {
    outputs = batch::TraceCaffe2(graph, {&id, 1}, node.inputs,
                                 batch::AssumeOfCaffe2(graph, node.inputs), results)
                  .outputs;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Role& role = outputs[i].role;
    const bool is_plain = role.has_rows() && role.rows.axis == 0 && role.rows.outer == 1;
    if (!is_plain && !HasFixedElements(graph.value(results[i])))
      return Unsupported("padding would change an op that mixes rows");
  }
  return absl::OkStatus();
}

}  // namespace kerf
