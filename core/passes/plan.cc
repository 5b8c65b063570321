#include "core/passes/plan.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/dialect.h"
#include "core/ir/signature.h"
#include "core/passes/cut.h"
#include "core/passes/cut_reasons.h"

namespace kerf {
namespace {

class Planner {
 public:
  Planner(const Graph& graph, Placement placement, const TransformOptions& options,
          const EdgeRule& edge_rule, const Oracle& oracle, std::span<const Group> groups)
      : graph_(graph),
        min_ops_(options.min_ops),
        only_worthwhile_(options.only_worthwhile),
        offload_lookups_(options.offload_lookups),
        run_bytes_(options.limits.run_bytes),
        groups_(groups),
        edges_(graph, edge_rule, groups),
        oracle_(oracle),
        reads_(CountReads(graph)) {
    plan_.placement = std::move(placement);
  }

  // An op that goes back to the host must keep its order with the others there, so we cut again.
  absl::StatusOr<Plan> Run() && {
    for (cut_again_ = true; std::exchange(cut_again_, false);) {
      edges_.Enforce(plan_.placement);
      if (DialectOf(graph_).folds_constants()) {
        edges_.KeepConstantsWithReaders(plan_.placement);
        edges_.Enforce(plan_.placement);
      }
      plan_.steps.clear();
      plan_.partitions.clear();
      for (const Stage& stage : Cut(graph_, plan_.placement, groups_))
        KERF_RETURN_IF_ERROR(Add(stage));
    }
    ExplainCuts(graph_, plan_);
    return std::move(plan_);
  }

 private:
  absl::Status Add(const Stage& stage) {
    if (stage.backend == kHost) {
      for (const NodeId id : stage.nodes) plan_.steps.push_back({.index = id});
      return absl::OkStatus();
    }
    const int64_t max_tensors = oracle_.traits(stage.backend).max_graph_tensors;
    for (std::span<const NodeId> rest = stage.nodes; !rest.empty();) {
      const size_t narrow = NarrowPrefix(graph_, rest, reads_, max_tensors);
      const size_t whole_groups = edges_.WholeGroupsPrefix(rest.first(narrow));
      const size_t size = whole_groups > 0 ? whole_groups : narrow;
      KERF_RETURN_IF_ERROR(AddWhole(stage.backend, rest.first(size)));
      rest = rest.subspan(size);
      cut_reason_ = rest.empty() ? "" : oracle_.TooWide(stage.backend).message();
    }
    return absl::OkStatus();
  }

  absl::Status AddWhole(int backend, std::span<const NodeId> nodes) {
    absl::StatusOr<Partition> whole = Try(backend, nodes);
    if (absl::IsUnimplemented(whole.status())) return AddInPieces(backend, nodes);
    KERF_RETURN_IF_ERROR(whole.status());
    Keep(*std::move(whole), oracle_.TooWide(backend).message());
    return absl::OkStatus();
  }

  absl::Status AddInPieces(int backend, std::span<const NodeId> rest) {
    while (!rest.empty()) {
      std::string refusal;
      absl::StatusOr<Partition> piece = LongestAcceptedPrefix(backend, rest, refusal);
      if (absl::IsUnimplemented(piece.status())) {
        SendToHost(rest.first(1), piece.status().message());
        rest = rest.subspan(1);
        continue;
      }
      KERF_RETURN_IF_ERROR(piece.status());
      if (const size_t size = edges_.WholeGroupsPrefix(piece->nodes);
          size > 0 && size < piece->nodes.size()) {
        if (auto shorter = Try(backend, rest.first(size)); shorter.ok()) piece = std::move(shorter);
      }
      rest = rest.subspan(piece->nodes.size());
      Keep(*std::move(piece), refusal);
      cut_reason_ = std::move(refusal);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Partition> Try(int backend, std::span<const NodeId> nodes) {
    Partition partition{backend, {nodes.begin(), nodes.end()}};
    std::vector<ValueId> outputs;
    for (const ValueId id : ReadElsewhere(graph_, nodes, reads_)) {
      (HasFixedElements(graph_.value(id)) ? partition.constants : outputs).push_back(id);
    }
    if (outputs.empty()) return partition;
    const BackendTraits& traits = oracle_.traits(backend);
    KERF_ASSIGN_OR_RETURN(partition.lowered, Lower(graph_, nodes, outputs, traits.format));
    // The other backends need the expected types, and each of their runs checks those.
    if (traits.returns_shapes && !traits.fixed_shapes) UseProvenTypes(partition.lowered);
    // Each request is checked against these limits. Only Caffe2 allocates outputs at their bounds.
    if (LeastBytes(graph_, partition.lowered.inputs) > RoomForElements(run_bytes_)) {
      return Unsupported(
          "even its smallest inputs pass the %s that one run may have (limits.run_bytes)",
          FormatBytes(run_bytes_));
    }
    const auto output_bytes = DialectOf(graph_).allocates_at_bounds() ? MostBytes : LeastBytes;
    if (output_bytes(graph_, outputs) > kMaxMessageBytes) {
      return Unsupported("its outputs could pass the %s that one run may return",
                         FormatBytes(kMaxMessageBytes));
    }
    if (!traits.returns_shapes && !DeterminesOutputs(partition.lowered.graph)) {
      return oracle_.Attribute(
          backend,
          Unsupported("it returns no shapes, and the inputs' do not determine the outputs'"));
    }
    const Digest structure = StructureOf(partition.lowered.graph);
    KERF_RETURN_IF_ERROR(oracle_.Ask(backend, partition.lowered.graph, structure));
    partition.structure = structure.hex();
    return partition;
  }

  void UseProvenTypes(Lowered& lowered) const {
    for (size_t i = 0; i < lowered.inputs.size(); ++i) {
      if (const auto& proven = graph_.value(lowered.inputs[i]).proven)
        lowered.graph.value(lowered.graph.inputs()[i]).type = *proven;
    }
  }

  // Any prefix can run before the rest. Doubling and then halving keeps the work near the size of
  // the prefix that we find. Sets `refusal` to why it is no longer.
  absl::StatusOr<Partition> LongestAcceptedPrefix(int backend, std::span<const NodeId> nodes,
                                                  std::string& refusal) {
    KERF_ASSIGN_OR_RETURN(Partition best, Try(backend, nodes.first(1)));
    size_t refused = nodes.size() + 1;
    while (best.nodes.size() + 1 < refused) {
      const size_t accepted = best.nodes.size();
      const size_t size =
          refused > nodes.size() ? std::min(2 * accepted, nodes.size()) : (accepted + refused) / 2;
      absl::StatusOr<Partition> longer = Try(backend, nodes.first(size));
      if (absl::IsUnimplemented(longer.status())) {
        refused = size;
        refusal = longer.status().message();
      } else {
        KERF_ASSIGN_OR_RETURN(best, std::move(longer));
      }
    }
    return best;
  }

  // `why_no_longer` is the reason for a group of which it has only a part.
  void Keep(Partition partition, std::string_view why_no_longer) {
    partition.cut_reason = std::exchange(cut_reason_, "");
    if (const size_t whole = edges_.WholeGroupsPrefix(partition.nodes);
        whole < partition.nodes.size()) {
      SendGroupsToHost(std::span(partition.nodes).subspan(whole), why_no_longer);
    }
    for (const ValueId id : partition.lowered.outputs) {
      const std::string problem = edges_.WhyNotOut(id);
      if (problem.empty()) continue;
      SendToHost({&graph_.value(id).producer, 1}, problem);
    }
    partition.estimate = Estimate::Of(graph_, partition.nodes, partition.lowered);
    if (const std::string problem = WhyNotKeep(partition); !problem.empty()) {
      SendToHost(partition.nodes, problem);
      return;
    }
    plan_.steps.push_back({.partition = true, .index = static_cast<int>(plan_.partitions.size())});
    plan_.partitions.push_back(std::move(partition));
  }

  std::string WhyNotKeep(const Partition& partition) const {
    if (partition.lowered.outputs.empty())
      return partition.constants.empty() ? "nothing reads its results"
                                         : "its results are constants";
    if (std::ssize(partition.nodes) < min_ops_)
      return absl::StrCat("its partition has fewer than ", min_ops_, " ops");
    const auto earns_call = [&](NodeId id) {
      return DialectOf(graph_).OffloadOf(graph_.node(id)) == Offload::kAlways;
    };
    if (!offload_lookups_ && std::ranges::none_of(partition.nodes, earns_call))
      return "a call for sparse ops alone is slower than Caffe2; --offload-lookups makes it all "
             "the same";
    if (only_worthwhile_ && !partition.estimate.is_worthwhile())
      return "its partition is not worthwhile: " + partition.estimate.WhyNotWorthwhile();
    return "";
  }

  // Those of which `nodes` have only a part. Edges::Enforce has the rest of each follow.
  void SendGroupsToHost(std::span<const NodeId> nodes, std::string_view why) {
    absl::flat_hash_map<const Group*, size_t> counts;
    for (const NodeId id : nodes) ++counts[edges_.GroupOf(id)];
    for (const NodeId id : nodes) {
      const Group* group = edges_.GroupOf(id);
      if (group == nullptr || counts[group] == group->nodes.size()) continue;
      SendToHost({&id, 1}, absl::StrCat("its ", group->kind, " fits into no one partition",
                                        why.empty() ? "" : ": ", why));
    }
  }

  void SendToHost(std::span<const NodeId> nodes, std::string_view reason) {
    for (const NodeId id : nodes) plan_.placement[id] = {.reason = std::string(reason)};
    cut_again_ = true;
  }

  const Graph& graph_;
  int64_t min_ops_;
  bool only_worthwhile_;
  bool offload_lookups_;
  int64_t run_bytes_;
  std::span<const Group> groups_;
  Edges edges_;
  const Oracle& oracle_;
  std::vector<int> reads_;
  Plan plan_;
  bool cut_again_ = false;
  // For the next partition, if it comes from the same stage as the last.
  std::string cut_reason_;
};

}  // namespace

std::vector<int> PositionsOf(const Graph& graph, std::span<const NodeId> nodes) {
  std::vector<int> positions;
  for (const NodeId id : nodes) positions.push_back(graph.node(id).position);
  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
  return positions;
}

std::vector<ValueId> UnboundedIn(const Graph& graph, const Partition& partition) {
  std::vector<ValueId> values = partition.lowered.inputs;
  for (const NodeId id : partition.nodes) {
    values.insert(values.end(), graph.node(id).outputs.begin(), graph.node(id).outputs.end());
  }
  std::erase_if(values, [&](ValueId id) {
    const Value& value = graph.value(id);
    return value.type ? value.type->MaxBytes() != kUnbounded : value.opaque_type.empty();
  });
  return values;
}

absl::StatusOr<Plan> MakePlan(const Graph& graph, Placement placement,
                              const TransformOptions& options, const EdgeRule& edge_rule,
                              const Oracle& oracle, std::span<const Group> groups) {
  return Planner(graph, std::move(placement), options, edge_rule, oracle, groups).Run();
}

}  // namespace kerf
