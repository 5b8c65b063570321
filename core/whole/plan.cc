#include "core/whole/plan.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/batch/prove.h"
#include "core/model.h"
#include "core/payload.h"
#include "core/whole/needed_ops.h"
#include "core/whole/string_edges.h"

namespace kerf {
namespace {

using Backends = std::span<const Backend* const>;

// Only that has kerf's own ops, and gives the answers that a host would.
bool CanStandInForHost(const BackendTraits& traits) {
  return traits.fuses_lookups && !traits.fixed_shapes && traits.format == ModelFormat::kOnnx;
}

// `originals` are the values that the graph's `ports` stand for.
void ConnectPorts(const Graph& graph, std::span<const ValueId> ports,
                  std::span<const ValueId> originals, std::vector<ModelTensor>& tensors) {
  absl::flat_hash_map<ValueId, std::string_view> names;
  for (size_t i = 0; i < ports.size(); ++i) names[originals[i]] = graph.value(ports[i]).name;
  for (ModelTensor& tensor : tensors) tensor.port = names[tensor.value];
}

absl::Status Connect(const Lowered& lowered, ModelInterface& interface) {
  ConnectPorts(lowered.graph, lowered.graph.inputs(), lowered.inputs, interface.inputs);
  ConnectPorts(lowered.graph, lowered.graph.outputs(), lowered.outputs, interface.outputs);
  for (const ModelTensor& input : interface.inputs) {
    if (!input.port.empty() && !input.obstacle.empty()) return Unsupported("%s", input.obstacle);
  }
  return absl::OkStatus();
}

class WholePlanner {
 public:
  WholePlanner(Source& source, Analysis& analysis, const Plan& plan,
               const TransformOptions& options, Backends backends, WholeModel& whole)
      : source_(source),
        analysis_(analysis),
        graph_(analysis.graph),
        plan_(plan),
        options_(options),
        backends_(backends),
        whole_(whole) {}

  absl::Status Run() {
    const std::vector<ModelTensor>& all = whole_.interface.outputs;
    for (const ModelTensor& output : all) {
      if (output.obstacle.empty()) outputs_.push_back(output.value);
    }
    if (outputs_.empty())
      return Unsupported("%s", all.empty() ? "it has no output" : all[0].obstacle);
    if (IsOnePartition()) return Connect(plan_.partitions[0].lowered, whole_.interface);
    nodes_ = NeededOps(graph_, outputs_);
    KERF_ASSIGN_OR_RETURN(Partition own, LowerForAnyBackend());
    KERF_RETURN_IF_ERROR(Connect(own.lowered, whole_.interface));
    KERF_ASSIGN_OR_RETURN(whole_.own, Finish(std::move(own)));
    return absl::OkStatus();
  }

 private:
  bool IsOnePartition() const {
    if (plan_.partitions.size() != 1 || options_.adjust_batch_ops) return false;
    const Lowered& lowered = plan_.partitions[0].lowered;
    const std::set<ValueId> returned(lowered.outputs.begin(), lowered.outputs.end());
    return std::ranges::all_of(outputs_, [&](ValueId id) { return returned.contains(id); }) &&
           std::ranges::all_of(lowered.inputs, [&](ValueId id) {
             return graph_.value(id).role == Value::Role::kInput;
           });
  }

  absl::StatusOr<Partition> LowerForAnyBackend() const {
    absl::Status first_refusal;
    for (int backend = 0; backend < std::ssize(backends_); ++backend) {
      if (!CanStandInForHost(backends_[backend]->traits())) continue;
      absl::StatusOr<Partition> lowered = LowerFor(backend);
      if (lowered.ok()) return lowered;
      first_refusal.Update(lowered.status());
    }
    if (!first_refusal.ok()) return first_refusal;
    const std::string on_host = ListObstacles(graph_, nodes_, outputs_, plan_.placement);
    return Unsupported(
        "%s; only the bundled backend can run all of such a net, and this server has none",
        on_host.empty() ? "it is not one partition" : on_host);
  }

  absl::StatusOr<Partition> LowerFor(int backend) const {
    const Oracle oracle({{backends_[backend], backends_[backend]->traits()}});
    // The backend is asked only about the needed ops that it has not taken already.
    std::vector<bool> skipped(graph_.nodes().size(), true);
    for (const NodeId id : nodes_) skipped[id] = plan_.placement[id].backend == backend;
    const std::array<int, 1> only = {0};
    KERF_ASSIGN_OR_RETURN(
        Placement placement,
        PlaceOps(graph_, {skipped, analysis_.gaps, only, /*offload_lookups=*/true}, oracle));
    for (const NodeId id : nodes_) {
      if (skipped[id]) placement[id].backend = 0;
    }
    const std::string obstacles = ListObstacles(graph_, nodes_, outputs_, placement);
    if (!obstacles.empty()) return Unsupported("%s", obstacles);
    Partition own{.backend = backend, .nodes = nodes_};
    KERF_ASSIGN_OR_RETURN(own.lowered, Lower(graph_, nodes_, outputs_, oracle.traits(0).format));
    KERF_RETURN_IF_ERROR(CheckSize(own.lowered.graph, oracle));
    return own;
  }

  static absl::Status CheckSize(const Graph& graph, const Oracle& oracle) {
    const BackendTraits& traits = oracle.traits(0);
    if (std::cmp_greater(graph.inputs().size() + graph.weights().size() + graph.outputs().size(),
                         traits.max_graph_tensors))
      return oracle.TooWide(0);
    if (WeightBytes(graph) <= traits.max_graph_bytes) return absl::OkStatus();
    return oracle.Attribute(0, Unsupported("its weights pass max_graph_bytes"));
  }

  absl::StatusOr<Partition> Finish(Partition own) {
    const auto holds_strings = [](const ModelTensor& tensor) {
      return tensor.is_strings() && !tensor.port.empty();
    };
    const bool has_strings = std::ranges::any_of(whole_.interface.inputs, holds_strings) ||
                             std::ranges::any_of(whole_.interface.outputs, holds_strings);
    const bool computes_all = std::ranges::none_of(
        outputs_, [&](ValueId id) { return graph_.value(id).producer == kNoNode; });
    Plan alone;
    Partition& partition = alone.partitions.emplace_back(std::move(own));
    if (!has_strings && computes_all)
      KERF_RETURN_IF_ERROR(ProveBatching(graph_, alone, {.dry_run = options_.dry_run}, backends_));
    source_.FinishPartitions(alone, analysis_);
    Graph& graph = partition.lowered.graph;
    if (has_strings) graph = WithPackedStrings(graph, whole_.interface);
    return std::move(partition);
  }

  Source& source_;
  Analysis& analysis_;
  const Graph& graph_;
  const Plan& plan_;
  const TransformOptions& options_;
  const Backends backends_;
  WholeModel& whole_;
  // Those that a run can carry, and the ops that they need.
  std::vector<ValueId> outputs_;
  std::vector<NodeId> nodes_;
};

}  // namespace

WholeModel PlanWhole(absl::StatusOr<ModelInterface> interface, Source& source, Analysis& analysis,
                     const Plan& plan, const TransformOptions& options, Backends backends) {
  if (!interface.ok()) return {.obstacle = std::string(interface.status().message())};
  WholeModel whole{*std::move(interface)};
  const absl::Status planned = WholePlanner(source, analysis, plan, options, backends, whole).Run();
  whole.obstacle = planned.message();
  return whole;
}

void LabelWhole(const Analysis& analysis, const std::string& model_id, Backends backends,
                WholeModel& whole) {
  if (!whole.own) return;
  Partition& own = *whole.own;
  const Graph& graph = own.lowered.graph;
  own.held = analysis.digests.KnownOf(graph);
  for (const ValueId id : graph.weights()) {
    if (own.held.contains(graph.value(id).name)) continue;
    whole.obstacle = absl::StrCat("weight ", Quote(graph.value(id).name),
                                  " has no values; give the init net that has them with --weights");
    whole.own.reset();
    return;
  }
  const Payload ids{
      .model_id = model_id,
      .position = Payload::kWhole,
      .backend = backends[own.backend]->name(),
      .from_onnx = analysis.graph.is_onnx(),
      .held = own.held,
      .format = own.held_attributes.empty() ? Payload::kFormat : Payload::kFormatWithHeldAttributes,
      .batching = own.batching};
  own.payload = WriteModel(graph) + ids.Trailer();
}

}  // namespace kerf
