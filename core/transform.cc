#include "core/transform.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/caffe2/edge_ops.h"
#include "core/caffe2/export.h"
#include "core/caffe2/import.h"
#include "core/caffe2/netdef_io.h"
#include "core/caffe2/onnxifi_op.h"
#include "core/ir/rewrite.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"
#include "core/ops/op_def.h"
#include "core/passes/check_spec.h"
#include "core/passes/label.h"
#include "core/passes/print_plan.h"
#include "core/payload.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf {
namespace {

// The request was checked on the way in, so a graph that breaks later is our fault.
absl::Status CheckAfter(std::string_view pass, const absl::Status& verdict) {
  if (verdict.ok()) return verdict;
  return Error(absl::StatusCode::kInternal, "%s broke the graph: %s", pass, verdict.message());
}

absl::StatusOr<std::vector<int>> ChooseBackends(std::span<const Backend* const> backends,
                                                const std::string& wanted) {
  std::vector<int> chosen;
  std::vector<std::string> names;
  for (int i = 0; i < std::ssize(backends); ++i) {
    names.push_back(Quote(backends[i]->name()));
    if (wanted.empty() || backends[i]->name() == wanted) chosen.push_back(i);
  }
  if (!chosen.empty()) return chosen;
  return Invalid("there is no backend %s; choose from %s", Quote(wanted),
                 absl::StrJoin(names, ", "));
}

std::string ModelIdOf(const caffe2::NetDef& net, const Graph& graph,
                      const TransformOptions& options, const WeightDigests& digests) {
  if (!options.model_id.empty()) return options.model_id;
  for (const caffe2::Argument& arg : net.arg()) {
    if (arg.name() != "model_id") continue;
    if (arg.has_i()) return absl::StrCat(arg.i());
    if (!arg.s().empty()) return arg.s();
  }
  Hasher hasher;
  digests.HashInto(graph, hasher.Field(PrintGraph(graph)));
  return "unnamed_" + hasher.Finish().Short();
}

std::vector<std::string> WarningsAbout(const Graph& graph, const TransformOptions& options) {
  std::vector<std::string> warnings;
  if (options.spec.max_batch_size > 1 && !graph.Symbols().contains(kBatchSymbol)) {
    warnings.push_back(absl::StrCat(
        "no input has the maximum batch size, ", options.spec.max_batch_size,
        ", as its first dimension, so the batch cannot vary; give inputs at their largest size"));
  }
  std::set<ValueId> unshaped;
  for (const Node& node : graph.nodes()) {
    if (ops::FindOp(node) == nullptr) continue;
    for (const ValueId id : node.inputs) {
      const Value& value = graph.value(id);
      if (value.type || value.role != Value::Role::kInput || !unshaped.insert(id).second) continue;
      warnings.push_back(absl::StrCat(
          Describe(node), " reads ", Quote(value.name),
          ", which has no shape, so what follows it stays on the host; list the blob in the spec"));
    }
  }
  for (const std::string& type : options.blocklist.op_types) {
    if (std::ranges::count(graph.nodes(), type, &Node::op) > 0) continue;
    warnings.push_back(absl::StrCat("the net has no op of the blocked type ", Quote(type)));
  }
  return warnings;
}

// The caller's net without its edge ops, and the devices of those and of the request.
struct Source {
  caffe2::NetDef net;
  caffe2::Devices devices;
};

absl::StatusOr<Source> ReadSource(std::string_view bytes, const TransformOptions& options) {
  Source source{.devices = options.devices};
  KERF_ASSIGN_OR_RETURN(source.net, ParseNetDef(bytes, caffe2::Encoding::kBinary));
  RemoveEdgeOps(source.net, source.devices);
  if (source.net.op().empty())
    return Invalid("the net has no ops; check that it is the predict net");
  return source;
}

absl::StatusOr<Analysis> Analyze(const Source& source, const TransformOptions& options) {
  KERF_RETURN_IF_ERROR(CheckSpec(options.spec));
  Analysis analysis;
  Graph& graph = analysis.graph;
  KERF_ASSIGN_OR_RETURN(graph, caffe2::ImportNet(source.net, options.spec));
  KERF_RETURN_IF_ERROR(caffe2::PinOffCpuEdges(graph, source.devices));
  KERF_RETURN_IF_ERROR(CheckAfter("import", Verify(graph)));
  if (options.debug) analysis.dumps.emplace_back("1-ssa.txt", PrintGraph(graph));

  KERF_ASSIGN_OR_RETURN(analysis.blocked, ResolveBlocklist(graph, options.blocklist));
  KERF_ASSIGN_OR_RETURN(analysis.gaps, InferShapes(graph, options.spec, analysis.blocked));
  KERF_RETURN_IF_ERROR(CheckAfter("shape inference", Verify(graph)));
  KERF_RETURN_IF_ERROR(CheckAfter("shape inference", VerifyShapes(graph)));
  if (options.debug) analysis.dumps.emplace_back("2-shapes.txt", PrintGraph(graph));
  analysis.warnings = WarningsAbout(graph, options);
  return analysis;
}

absl::StatusOr<Plan> PlanFor(Analysis& analysis, const TransformOptions& options,
                             std::span<const Backend* const> backends) {
  const Graph& graph = analysis.graph;
  KERF_ASSIGN_OR_RETURN(const std::vector<int> chosen, ChooseBackends(backends, options.backend));
  std::vector<Oracle::Target> targets;
  for (const Backend* backend : backends) {
    targets.push_back({backend, backend->traits()});
    targets.back().traits.fixed_shapes |= options.adjust_batch_ops;
  }
  // Backends see single ops first and whole partitions second, never a weight's contents, so the
  // plan does not depend on what a store holds.
  Oracle oracle(std::move(targets));
  const PlacementRules rules{analysis.blocked, analysis.gaps, chosen, options.offload_lookups};
  KERF_ASSIGN_OR_RETURN(Placement placement, PlaceOps(graph, rules, oracle));
  if (options.debug) {
    analysis.dumps.emplace_back("3-placement.txt", PrintPlacement(graph, placement, backends));
  }
  KERF_ASSIGN_OR_RETURN(Plan plan, MakePlan(graph, std::move(placement), options.min_ops,
                                            caffe2::CheckCrossesEdge, oracle));
  KERF_RETURN_IF_ERROR(CheckAfter("cutting", VerifyPlan(graph, plan)));
  if (options.debug) analysis.dumps.emplace_back("4-cut.txt", PrintPlan(graph, plan));

  for (size_t i = 0; i < plan.partitions.size(); ++i) {
    Graph& lowered = plan.partitions[i].lowered.graph;
    if (options.adjust_batch_ops) lowered = AtBounds(lowered);
    if (options.debug) {
      analysis.dumps.emplace_back(absl::StrCat("5-partition-", i, ".txt"), PrintGraph(lowered));
    }
  }
  return plan;
}

// Devices live on edge ops, so those are added, given the devices, and removed again.
absl::Status ApplyDevices(caffe2::NetDef& net, const Graph& graph, caffe2::Devices devices,
                          bool keep_edge_ops) {
  if (devices.empty() && !keep_edge_ops) return absl::OkStatus();
  AddEdgeOps(net, graph);
  KERF_RETURN_IF_ERROR(AssignDevices(net, devices));
  if (!keep_edge_ops) RemoveEdgeOps(net, devices);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Analysis> AnalyzeCaffe2(std::string_view net, const TransformOptions& options) {
  KERF_ASSIGN_OR_RETURN(const Source source, ReadSource(net, options));
  return Analyze(source, options);
}

absl::StatusOr<Transformed> TransformCaffe2(std::string_view net, const TransformOptions& options,
                                            std::span<const Backend* const> backends) {
  KERF_ASSIGN_OR_RETURN(const Source source, ReadSource(net, options));
  Transformed result;
  KERF_ASSIGN_OR_RETURN(result.analysis, Analyze(source, options));
  const Graph& graph = result.analysis.graph;
  const WeightDigests digests(options.spec);
  result.model_id = ModelIdOf(source.net, graph, options, digests);
  KERF_RETURN_IF_ERROR(CheckId("model_id", result.model_id));
  if (!options.affinity.empty()) KERF_RETURN_IF_ERROR(CheckId("affinity", options.affinity));

  KERF_ASSIGN_OR_RETURN(result.plan, PlanFor(result.analysis, options, backends));
  LabelPartitions(result.plan, result.model_id, digests, options, backends);
  const auto lacks_digests = [&](const Partition& p) { return !digests.Of(p.lowered.graph); };
  if (options.weights_version.empty() &&
      std::ranges::any_of(result.plan.partitions, lacks_digests)) {
    result.analysis.warnings.emplace_back(
        "only the weights' metadata is known, so two weight sets for this net cannot be live in "
        "one Caffe2 process; tell them apart with --weights-version");
  }
  caffe2::NetDef exported = caffe2::ExportNet(source.net, graph, result.plan, options);
  KERF_RETURN_IF_ERROR(ApplyDevices(exported, graph, source.devices, options.keep_edge_ops));
  KERF_ASSIGN_OR_RETURN(result.net, SerializeNetDef(exported, caffe2::Encoding::kBinary));
  return result;
}

}  // namespace kerf
