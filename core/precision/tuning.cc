#include "core/precision/tuning.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "core/model.h"
#include "core/precision/operands.h"

namespace kerf {
namespace {

absl::StatusOr<int> BackendOf(const Tuning& tuning, std::span<const Backend* const> backends) {
  const auto found = std::ranges::find(backends, tuning.backend, &Backend::name);
  if (found != backends.end()) return static_cast<int>(found - backends.begin());
  return Error(absl::StatusCode::kFailedPrecondition,
               "the recipe needs the engine %s, which is not among the backends here%s",
               Quote(tuning.backend),
               tuning.backend == "openvino" ? "; install kerf with its extra [openvino]" : "");
}

// The cut was made for another backend, and would not be right for one that is narrowed.
absl::Status CheckTakesOver(int backend, const Oracle& oracle, const Partition& partition) {
  const BackendTraits& traits = oracle.traits(backend);
  const Graph& graph = partition.lowered.graph;
  if (traits.format != FormatOf(graph) || traits.fixed_shapes || !traits.returns_shapes ||
      !traits.op_types.empty() || !traits.dtypes.empty()) {
    return oracle.Attribute(
        backend, Unsupported("it is narrowed, so it takes no partition that was cut for another"));
  }
  return oracle.Ask(backend, graph, StructureOf(graph));
}

absl::Status CheckOffers(const Tuning& tuning, const BackendTraits& traits) {
  for (const Precision precision : tuning.precisions) {
    const PrecisionInfo& info = Info(precision);
    if (!traits.precisions.contains(precision)) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   "the recipe's precision %s needs %s, and backend %s is not that here; tune the "
                   "model again on this hardware",
                   info.name, info.needs, Quote(tuning.backend));
    }
    if (traits.fixed_shapes || traits.format != ModelFormat::kOnnx)
      return Unsupported("a backend of fixed shapes or of NetDefs computes only in float32");
  }
  return absl::OkStatus();
}

absl::Status SetPrecisions(const Tuning& tuning, Graph& graph) {
  std::set<std::string> unknown = tuning.exact_weights;
  for (const Operand& operand : FindOperands(graph)) {
    Value& weight = graph.value(operand.weight);
    if (unknown.erase(weight.name) > 0) continue;
    const auto precision = std::ranges::find_if(
        tuning.precisions, [&](Precision each) { return Info(each).AppliesTo(operand.use); });
    if (precision != tuning.precisions.end()) weight.precision = *precision;
  }
  if (unknown.empty()) return absl::OkStatus();
  return Invalid("the recipe leaves %s exact, but that is no weight of an op with a lower form",
                 Quote(*unknown.begin()));
}

absl::Status Apply(const Tuning& tuning, std::span<const Backend* const> backends,
                   const Oracle& oracle, Partition& partition) {
  KERF_ASSIGN_OR_RETURN(const int backend, BackendOf(tuning, backends));
  KERF_RETURN_IF_ERROR(CheckOffers(tuning, oracle.traits(backend)));
  if (backend != partition.backend)
    KERF_RETURN_IF_ERROR(CheckTakesOver(backend, oracle, partition));
  partition.backend = backend;
  KERF_RETURN_IF_ERROR(SetPrecisions(tuning, partition.lowered.graph));
  partition.structure = StructureOf(partition.lowered.graph).hex();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Precision>> ParsePrecisions(std::string_view text) {
  std::vector<Precision> precisions;
  for (const std::string_view name : absl::StrSplit(text, '+')) {
    const std::optional<Precision> precision = PrecisionNamed(name);
    if (!precision) {
      return Invalid("%s is not a precision that this kerf knows%s", Quote(name),
                     DidYouMean(name, kPrecisions | std::views::transform(&PrecisionInfo::name)));
    }
    if (precision != Precision::kFloat32) precisions.push_back(*precision);
  }
  return precisions;
}

std::string FormatPrecisions(std::span<const Precision> precisions) {
  if (precisions.empty()) return std::string(Info(Precision::kFloat32).name);
  return absl::StrJoin(precisions, "+",
                       [](std::string* out, Precision each) { *out += Info(each).name; });
}

std::vector<Precision> LowerPrecisionsIn(const Graph& graph) {
  std::set<Precision> all;
  for (const ValueId id : graph.weights()) all.insert(graph.value(id).precision);
  all.erase(Precision::kFloat32);
  return {all.begin(), all.end()};
}

std::string DescribeTunings(std::span<const Tuning> tunings) {
  return absl::StrJoin(tunings, "; ", [](std::string* out, const Tuning& tuning) {
    absl::StrAppend(out, tuning.backend, " ", FormatPrecisions(tuning.precisions));
  });
}

std::string CutId(const Graph& source, const Partition& partition) {
  return Digest::Of(absl::StrJoin(PositionsOf(source, partition.nodes), ",")).Short();
}

absl::Status ApplyTunings(const Graph& source, std::span<const Tuning> tunings,
                          std::span<const Backend* const> backends, const Oracle& oracle,
                          Plan& plan) {
  if (tunings.empty()) return absl::OkStatus();
  // First, since a missing engine may be why the cut differs.
  for (const Tuning& tuning : tunings) KERF_RETURN_IF_ERROR(BackendOf(tuning, backends).status());
  const auto cut_id = [&](const Partition& partition) { return CutId(source, partition); };
  if (!std::ranges::equal(tunings, plan.partitions, {}, &Tuning::cut, cut_id)) {
    return Invalid(
        "the recipe was made for other partitions; give the flags and the backends that 'kerf "
        "tune' had, or tune the model again");
  }
  for (size_t i = 0; i < tunings.size(); ++i) {
    Partition& partition = plan.partitions[i];
    KERF_RETURN_IF_ERROR(
        Within(absl::StrCat("partition ", i), Apply(tunings[i], backends, oracle, partition)));
    for (const NodeId id : partition.nodes) plan.placement[id].backend = partition.backend;
  }
  return absl::OkStatus();
}

}  // namespace kerf
