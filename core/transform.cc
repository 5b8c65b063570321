#include "core/transform.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/caffe2/export.h"
#include "core/caffe2/import.h"
#include "core/caffe2/netdef_io.h"
#include "core/caffe2/onnxifi_op.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"
#include "core/passes/check_spec.h"
#include "core/passes/label.h"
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
  for (const std::string& type : options.blocklist.op_types) {
    if (std::ranges::count(graph.nodes(), type, &Node::op) > 0) continue;
    warnings.push_back(absl::StrCat("the net has no op of the blocked type ", Quote(type)));
  }
  return warnings;
}

absl::StatusOr<Analysis> Analyze(const caffe2::NetDef& net, const TransformOptions& options) {
  KERF_RETURN_IF_ERROR(CheckSpec(options.spec));
  if (net.op().empty()) return Invalid("the net has no ops; check that it is the predict net");
  KERF_ASSIGN_OR_RETURN(Graph graph, caffe2::ImportNet(net, options.spec.weights));
  KERF_RETURN_IF_ERROR(CheckAfter("import", Verify(graph)));

  KERF_ASSIGN_OR_RETURN(const auto blocked, ResolveBlocklist(graph, options.blocklist));
  KERF_ASSIGN_OR_RETURN(ShapeGaps gaps, InferShapes(graph, options.spec, blocked));
  KERF_RETURN_IF_ERROR(CheckAfter("shape inference", Verify(graph)));
  KERF_RETURN_IF_ERROR(CheckAfter("shape inference", VerifyShapes(graph)));
  std::vector<std::string> warnings = WarningsAbout(graph, options);
  return Analysis{std::move(graph), std::move(gaps), std::move(warnings)};
}

absl::StatusOr<Plan> PlanFor(const Analysis& analysis, const TransformOptions& options,
                             std::span<const Backend* const> backends) {
  const Graph& graph = analysis.graph;
  KERF_ASSIGN_OR_RETURN(const std::vector<int> chosen, ChooseBackends(backends, options.backend));
  KERF_ASSIGN_OR_RETURN(const auto blocked, ResolveBlocklist(graph, options.blocklist));
  // Backends see single ops first and whole partitions second, never a weight's contents, so the
  // plan does not depend on what a store holds.
  Oracle oracle(backends);
  const PlacementRules rules{blocked, analysis.gaps, chosen, caffe2::CheckCrossesEdge};
  KERF_ASSIGN_OR_RETURN(Placement placement, PlaceOps(graph, rules, oracle));
  KERF_ASSIGN_OR_RETURN(Plan plan, MakePlan(graph, std::move(placement), options.min_ops, oracle));
  KERF_RETURN_IF_ERROR(CheckAfter("cutting", VerifyPlan(graph, plan)));
  return plan;
}

}  // namespace

absl::StatusOr<Analysis> AnalyzeCaffe2(std::string_view net, const TransformOptions& options) {
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef source, ParseNetDef(net, caffe2::Encoding::kBinary));
  return Analyze(source, options);
}

absl::StatusOr<Transformed> TransformCaffe2(std::string_view net, const TransformOptions& options,
                                            std::span<const Backend* const> backends) {
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef source, ParseNetDef(net, caffe2::Encoding::kBinary));
  Transformed result;
  KERF_ASSIGN_OR_RETURN(result.analysis, Analyze(source, options));
  const Graph& graph = result.analysis.graph;
  const WeightDigests digests(options.spec);
  result.model_id = ModelIdOf(source, graph, options, digests);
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
  KERF_ASSIGN_OR_RETURN(result.net, SerializeNetDef(caffe2::ExportNet(source, graph, result.plan),
                                                    caffe2::Encoding::kBinary));
  return result;
}

}  // namespace kerf
