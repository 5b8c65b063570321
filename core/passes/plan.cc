#include "core/passes/plan.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/signature.h"
#include "core/passes/cut.h"

namespace kerf {
namespace {

class Planner {
 public:
  Planner(const Graph& graph, Placement placement, const TransformOptions& options,
          const EdgeRule& edge_rule, const Oracle& oracle)
      : graph_(graph),
        min_ops_(options.min_ops),
        only_worthwhile_(options.only_worthwhile),
        run_bytes_(options.limits.run_bytes),
        edges_(graph, edge_rule),
        oracle_(oracle),
        reads_(CountReads(graph)) {
    plan_.placement = std::move(placement);
  }

  // An op that goes back to the host must keep its order with the others there, so we cut again.
  absl::StatusOr<Plan> Run() && {
    for (cut_again_ = true; std::exchange(cut_again_, false);) {
      edges_.Enforce(plan_.placement);
      plan_.steps.clear();
      plan_.partitions.clear();
      for (const Stage& stage : Cut(graph_, plan_.placement)) KERF_RETURN_IF_ERROR(Add(stage));
    }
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
      const size_t size = NarrowPrefix(graph_, rest, reads_, max_tensors);
      KERF_RETURN_IF_ERROR(AddWhole(stage.backend, rest.first(size)));
      rest = rest.subspan(size);
    }
    return absl::OkStatus();
  }

  absl::Status AddWhole(int backend, std::span<const NodeId> nodes) {
    absl::StatusOr<Partition> whole = Try(backend, nodes);
    if (absl::IsUnimplemented(whole.status())) return AddInPieces(backend, nodes);
    KERF_RETURN_IF_ERROR(whole.status());
    Keep(*std::move(whole));
    return absl::OkStatus();
  }

  absl::Status AddInPieces(int backend, std::span<const NodeId> rest) {
    while (!rest.empty()) {
      absl::StatusOr<Partition> piece = LongestAcceptedPrefix(backend, rest);
      if (absl::IsUnimplemented(piece.status())) {
        SendToHost(rest.first(1), piece.status().message());
        rest = rest.subspan(1);
        continue;
      }
      KERF_RETURN_IF_ERROR(piece.status());
      rest = rest.subspan(piece->nodes.size());
      Keep(*std::move(piece));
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
    KERF_ASSIGN_OR_RETURN(partition.lowered,
                          Lower(graph_, nodes, outputs, oracle_.traits(backend).format));
    // A request has more in it than its tensors' elements.
    if (MaxBytes(partition.lowered.inputs) > run_bytes_ - (run_bytes_ / 256)) {
      return Unsupported("its inputs could pass the %s that one run may have (limits.run_bytes)",
                         FormatBytes(run_bytes_));
    }
    if (MaxBytes(outputs) > kMaxMessageBytes) {
      return Unsupported("its outputs could pass the %s that one run may return",
                         FormatBytes(kMaxMessageBytes));
    }
    if (!oracle_.traits(backend).returns_shapes && !DeterminesOutputs(partition.lowered.graph)) {
      return oracle_.Attribute(
          backend,
          Unsupported("it returns no shapes, and the inputs' do not determine the outputs'"));
    }
    const Digest structure = StructureOf(partition.lowered.graph);
    KERF_RETURN_IF_ERROR(oracle_.Ask(backend, partition.lowered.graph, structure));
    partition.structure = structure.hex();
    return partition;
  }

  // Tensors without a bound are left to the check on each run.
  int64_t MaxBytes(std::span<const ValueId> values) const {
    Dim total;
    for (const ValueId id : values) {
      const std::optional<TensorType>& type = graph_.value(id).type;
      if (type && type->MaxBytes() != kUnbounded) total = total + type->MaxBytes();
    }
    return total.bound();
  }

  // Any prefix can run before the rest. Doubling and then halving keeps the work near the size of
  // the prefix that we find.
  absl::StatusOr<Partition> LongestAcceptedPrefix(int backend, std::span<const NodeId> nodes) {
    KERF_ASSIGN_OR_RETURN(Partition best, Try(backend, nodes.first(1)));
    size_t refused = nodes.size() + 1;
    while (best.nodes.size() + 1 < refused) {
      const size_t accepted = best.nodes.size();
      const size_t size =
          refused > nodes.size() ? std::min(2 * accepted, nodes.size()) : (accepted + refused) / 2;
      absl::StatusOr<Partition> longer = Try(backend, nodes.first(size));
      if (absl::IsUnimplemented(longer.status())) {
        refused = size;
      } else {
        KERF_ASSIGN_OR_RETURN(best, std::move(longer));
      }
    }
    return best;
  }

  void Keep(Partition partition) {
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
    if (only_worthwhile_ && !partition.estimate.is_worthwhile())
      return "its partition is not worthwhile: " + partition.estimate.WhyNotWorthwhile();
    return "";
  }

  void SendToHost(std::span<const NodeId> nodes, std::string_view reason) {
    for (const NodeId id : nodes) plan_.placement[id] = {.reason = std::string(reason)};
    cut_again_ = true;
  }

  const Graph& graph_;
  int64_t min_ops_;
  bool only_worthwhile_;
  int64_t run_bytes_;
  Edges edges_;
  const Oracle& oracle_;
  std::vector<int> reads_;
  Plan plan_;
  bool cut_again_ = false;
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
                              const Oracle& oracle) {
  return Planner(graph, std::move(placement), options, edge_rule, oracle).Run();
}

}  // namespace kerf
