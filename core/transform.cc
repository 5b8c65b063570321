#include "core/transform.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "core/batch/prove.h"
#include "core/caffe2/source.h"
#include "core/ir/rewrite.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"
#include "core/onnx/source.h"
#include "core/passes/check_limits.h"
#include "core/passes/check_spec.h"
#include "core/passes/print_plan.h"
#include "core/payload.h"
#include "core/precision/tuning.h"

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
    if (wanted.empty() ? !backends[i]->traits().only_by_name : backends[i]->name() == wanted)
      chosen.push_back(i);
  }
  if (!chosen.empty()) return chosen;
  return Invalid("there is no backend %s; choose from %s", Quote(wanted),
                 absl::StrJoin(names, ", "));
}

std::string ModelIdOf(const Source& source, const Analysis& analysis,
                      const TransformOptions& options) {
  if (!options.model_id.empty()) return options.model_id;
  if (std::string own = source.model_id(); !own.empty()) return own;
  Hasher hasher;
  analysis.digests.HashInto(analysis.graph, hasher.Field(PrintGraph(analysis.graph)));
  source.HashWhatGraphLacks(analysis.graph, hasher);
  return "unnamed_" + hasher.Finish().Short();
}

void WarnOfIdleBlocks(const Blocklist& blocklist, Analysis& analysis) {
  for (const std::string& type : blocklist.op_types) {
    if (std::ranges::count(analysis.source_ops, type) > 0 ||
        std::ranges::count(analysis.graph.nodes(), type, &Node::op) > 0) {
      continue;
    }
    analysis.warnings.push_back(absl::StrCat("the net has no op of the blocked type ", Quote(type),
                                             DidYouMean(type, analysis.source_ops)));
  }
}

void WarnOfLosses(const Plan& plan, Analysis& analysis) {
  constexpr int64_t kMostNamed = 5;
  int64_t losses = 0;
  for (size_t i = 0; i < plan.partitions.size(); ++i) {
    const Estimate& estimate = plan.partitions[i].estimate;
    if (estimate.is_worthwhile() || ++losses > kMostNamed) continue;
    analysis.warnings.push_back(
        absl::StrCat("partition ", i, " costs more than it saves: ", estimate.WhyNotWorthwhile(),
                     "; --offload worthwhile leaves it on the host"));
  }
  if (losses > kMostNamed)
    analysis.warnings.push_back(
        absl::StrCat("the same goes for ", Count(losses - kMostNamed, "more partition")));
}

void WarnOfLargeRuns(const Plan& plan, const Limits& limits, Analysis& analysis) {
  for (size_t i = 0; i < plan.partitions.size(); ++i) {
    const Lowered& lowered = plan.partitions[i].lowered;
    const int64_t inputs = MostBytes(analysis.graph, lowered.inputs);
    const int64_t outputs = MostBytes(analysis.graph, lowered.outputs);
    if (inputs > RoomForElements(limits.run_bytes)) {
      analysis.warnings.push_back(absl::StrFormat(
          "at the bounds, partition %d takes %s; a run with more than %s is refused "
          "(limits.run_bytes)",
          i, FormatBytes(inputs), FormatBytes(limits.run_bytes)));
      return;
    }
    if (outputs > kMaxMessageBytes) {
      analysis.warnings.push_back(absl::StrFormat(
          "at the bounds, partition %d returns %s; a run that returns more than %s fails", i,
          FormatBytes(outputs), FormatBytes(kMaxMessageBytes)));
      return;
    }
  }
}

// The service does that on real runs, before the version is ready.
absl::Status CheckPaddingCanBeTried(const Plan& plan) {
  for (const Partition& partition : plan.partitions) {
    if (partition.pads && partition.held.size() < partition.lowered.graph.weights().size())
      return Invalid(
          "--pad is checked on real runs, so the service must hold the weights; add --weights and "
          "--out-weights");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Source>> Open(const SerializedNet& net,
                                             const TransformOptions& options) {
  KERF_RETURN_IF_ERROR(CheckNetSize(net.bytes.size(), options.limits));
  KERF_RETURN_IF_ERROR(CheckSpec(options.spec));
  return net.format == ModelFormat::kOnnx ? OpenOnnxSource(net.bytes, options)
                                          : caffe2::OpenSource(net.bytes, options);
}

// Returns the source, for the passes that follow.
absl::StatusOr<std::unique_ptr<Source>> Analyze(const SerializedNet& net,
                                                const TransformOptions& options,
                                                std::span<const Backend* const> backends,
                                                Analysis& analysis) {
  const Graph& graph = analysis.graph;
  KERF_ASSIGN_OR_RETURN(std::unique_ptr<Source> source, Open(net, options));
  KERF_RETURN_IF_ERROR(source->Import(analysis));
  KERF_RETURN_IF_ERROR(CheckAfter("import", Verify(graph)));
  if (options.debug) analysis.dumps.emplace_back("1-ssa.txt", PrintGraph(graph));
  analysis.clock.End("import");
  KERF_ASSIGN_OR_RETURN(analysis.blocked,
                        ResolveBlocklist(graph, analysis.source_ops, options.blocklist));
  KERF_RETURN_IF_ERROR(source->InferShapes(backends, analysis));
  KERF_RETURN_IF_ERROR(CheckLimits(graph, options.limits));
  KERF_RETURN_IF_ERROR(CheckAfter("shape inference", Verify(graph)));
  KERF_RETURN_IF_ERROR(CheckAfter("shape inference", source->VerifyShapes(graph)));
  if (options.debug) analysis.dumps.emplace_back("2-shapes.txt", PrintGraph(graph));
  WarnOfIdleBlocks(options.blocklist, analysis);
  analysis.clock.End("shapes");
  return source;
}

absl::StatusOr<Plan> PlanFor(Source& source, Analysis& analysis, const TransformOptions& options,
                             std::span<const Backend* const> backends) {
  const Graph& graph = analysis.graph;
  KERF_ASSIGN_OR_RETURN(const std::vector<int> chosen, ChooseBackends(backends, options.backend));
  std::vector<Oracle::Target> targets;
  for (const Backend* backend : backends) {
    targets.push_back({backend, backend->traits()});
    targets.back().traits.fixed_shapes |= options.adjust_batch_ops;
    if (options.netdef_payloads) targets.back().traits.format = ModelFormat::kNetDef;
  }
  // Backends see single ops first and whole partitions second, never a weight's contents, so the
  // plan does not depend on what a store holds.
  const Oracle oracle(std::move(targets));
  const PlacementRules rules{analysis.blocked, analysis.gaps, chosen, options.offload_lookups,
                             analysis.groups};
  KERF_ASSIGN_OR_RETURN(Placement placement, PlaceOps(graph, rules, oracle));
  if (options.debug) {
    analysis.dumps.emplace_back("3-placement.txt", PrintPlacement(graph, placement, backends));
  }
  analysis.clock.End("place");
  const EdgeRule edge_rule = std::bind_front(&Source::CheckCrossesEdge, &source);
  KERF_ASSIGN_OR_RETURN(Plan plan, MakePlan(graph, std::move(placement), options, edge_rule, oracle,
                                            analysis.groups));
  if (source.AdaptToEdges(plan, analysis)) {
    KERF_ASSIGN_OR_RETURN(plan, MakePlan(graph, std::move(plan.placement), options, edge_rule,
                                         oracle, analysis.groups));
  }
  KERF_RETURN_IF_ERROR(ApplyTunings(graph, options.tunings, backends, oracle, plan));
  KERF_RETURN_IF_ERROR(ProveBatching(graph, plan, options, backends));
  source.FinishPartitions(plan, analysis);
  KERF_RETURN_IF_ERROR(CheckAfter("cutting", VerifyPlan(graph, plan)));
  if (options.debug) analysis.dumps.emplace_back("4-cut.txt", PrintPlan(graph, plan));

  for (size_t i = 0; i < plan.partitions.size(); ++i) {
    Graph& lowered = plan.partitions[i].lowered.graph;
    if (options.adjust_batch_ops) {
      lowered = AtBounds(std::move(lowered));
      plan.partitions[i].structure = StructureOf(lowered).hex();
    }
    if (options.debug) {
      analysis.dumps.emplace_back(absl::StrCat("5-partition-", i, ".txt"), PrintGraph(lowered));
    }
  }
  WarnOfLosses(plan, analysis);
  WarnOfLargeRuns(plan, options.limits, analysis);
  analysis.clock.End("cut");
  return plan;
}

void AddWhole(const SerializedNet& net, Source& source, const TransformOptions& options,
              std::span<const Backend* const> backends, Transformed& result) {
  const Graph& graph = result.analysis.graph;
  result.whole =
      PlanWhole(graph.is_onnx() ? InterfaceOf(graph, net.bytes, options.freeze_initializers)
                                : InterfaceOf(graph),
                source, result.analysis, result.plan, options, backends);
}

absl::StatusOr<Transformed> PlanNet(const SerializedNet& net, const TransformOptions& options,
                                    std::span<const Backend* const> backends, bool plans_whole) {
  Transformed result;
  KERF_ASSIGN_OR_RETURN(const auto source, Analyze(net, options, backends, result.analysis));
  KERF_ASSIGN_OR_RETURN(result.plan, PlanFor(*source, result.analysis, options, backends));
  if (plans_whole) AddWhole(net, *source, options, backends, result);
  return result;
}

absl::StatusOr<Transformed> TransformNet(const SerializedNet& net, const TransformOptions& options,
                                         std::span<const Backend* const> backends,
                                         bool plans_whole) {
  Transformed result;
  Analysis& analysis = result.analysis;
  KERF_ASSIGN_OR_RETURN(const auto source, Analyze(net, options, backends, analysis));
  result.model_id = ModelIdOf(*source, analysis, options);
  KERF_RETURN_IF_ERROR(CheckId("model_id", result.model_id));
  if (!options.affinity.empty()) KERF_RETURN_IF_ERROR(CheckId("affinity", options.affinity));
  analysis.clock.End("label");
  KERF_ASSIGN_OR_RETURN(result.plan, PlanFor(*source, analysis, options, backends));
  LabelPartitions(analysis.graph, result.plan, result.model_id, analysis.digests, options,
                  backends);
  KERF_RETURN_IF_ERROR(CheckPaddingCanBeTried(result.plan));
  analysis.clock.End("label");
  if (plans_whole) {
    AddWhole(net, *source, options, backends, result);
    LabelWhole(analysis, result.model_id, backends, result.whole);
    analysis.clock.End("cut");
  }
  KERF_ASSIGN_OR_RETURN(result.net, source->Export(result.plan, analysis));
  analysis.clock.End("export");
  return result;
}

}  // namespace

absl::StatusOr<Analysis> Analyze(const SerializedNet& net, const TransformOptions& options,
                                 std::span<const Backend* const> backends) {
  Analysis analysis;
  KERF_RETURN_IF_ERROR(Analyze(net, options, backends, analysis).status());
  return analysis;
}

absl::StatusOr<Transformed> PlanOnly(const SerializedNet& net, const TransformOptions& options,
                                     std::span<const Backend* const> backends) {
  return PlanNet(net, options, backends, /*plans_whole=*/false);
}

absl::StatusOr<Transformed> PlanForService(const SerializedNet& net,
                                           const TransformOptions& options,
                                           std::span<const Backend* const> backends) {
  return PlanNet(net, options, backends, /*plans_whole=*/true);
}

absl::StatusOr<Transformed> Transform(const SerializedNet& net, const TransformOptions& options,
                                      std::span<const Backend* const> backends) {
  return TransformNet(net, options, backends, /*plans_whole=*/false);
}

absl::StatusOr<Transformed> TransformForService(const SerializedNet& net,
                                                const TransformOptions& options,
                                                std::span<const Backend* const> backends) {
  return TransformNet(net, options, backends, /*plans_whole=*/true);
}

}  // namespace kerf
