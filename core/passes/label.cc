#include "core/passes/label.h"

#include "absl/strings/str_cat.h"
#include "core/ir/dialect.h"
#include "core/model.h"
#include "core/payload.h"
#include "core/precision/tuning.h"

namespace kerf {
namespace {

std::string FormatRanges(const std::vector<int>& ascending) {
  std::string text;
  for (size_t first = 0, last = 0; first < ascending.size(); first = ++last) {
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) ++last;
    absl::StrAppend(&text, first > 0 ? "," : "", ascending[first]);
    if (last > first) absl::StrAppend(&text, "-", ascending[last]);
  }
  return text;
}

// Each input costs a run some time, so small tables are copied. So are those that another kind of
// op reads, which a backend may want to pack.
std::set<std::string> TablesToLend(const Graph& source, const Partition& partition) {
  constexpr int64_t kLeastBytes = 1 << 20;
  std::map<ValueId, bool> only_looked_up;
  for (const NodeId id : partition.nodes) {
    const Node& node = source.node(id);
    const bool is_lookup = DialectOf(source).OffloadOf(node) == Offload::kWithKernel;
    for (const ValueId input : node.reads()) {
      if (source.value(input).role == Value::Role::kWeight)
        only_looked_up.try_emplace(input, true).first->second &= is_lookup;
    }
  }
  std::set<std::string> lent;
  for (const ValueId id : partition.lowered.weights) {
    const std::string& name = source.value(id).name;
    if (only_looked_up[id] && source.type(id).MaxBytes() >= kLeastBytes &&
        !partition.held.contains(name))
      lent.insert(name);
  }
  return lent;
}

int OldestFormatFor(const Partition& partition) {
  if (!LowerPrecisionsIn(partition.lowered.graph).empty()) return Payload::kFormatWithPrecisions;
  return partition.held_attributes.empty() ? Payload::kFormat : Payload::kFormatWithHeldAttributes;
}

}  // namespace

WeightDigests::WeightDigests(std::span<const WeightInfo> weights) {
  for (const WeightInfo& weight : weights) {
    if (weight.digest) digests_.emplace(weight.name, *weight.digest);
  }
}

std::optional<std::vector<Digest>> WeightDigests::Of(const Graph& graph) const {
  std::vector<Digest> all;
  for (const ValueId id : graph.weights()) {
    const auto found = digests_.find(graph.value(id).name);
    if (found == digests_.end()) return std::nullopt;
    all.push_back(found->second);
  }
  return all;
}

std::map<std::string, Digest> WeightDigests::KnownOf(const Graph& graph) const {
  std::map<std::string, Digest> known;
  for (const ValueId id : graph.weights()) {
    const auto found = digests_.find(graph.value(id).name);
    if (found != digests_.end()) known.insert(*found);
  }
  return known;
}

void WeightDigests::HashInto(const Graph& graph, Hasher& hasher) const {
  for (const ValueId id : graph.weights()) {
    const auto found = digests_.find(graph.value(id).name);
    hasher.Field(found == digests_.end() ? "" : found->second.hex());
  }
}

void LabelPartitions(const Graph& source, Plan& plan, const std::string& model_id,
                     const WeightDigests& digests, const TransformOptions& options,
                     std::span<const Backend* const> backends) {
  int position = 0;
  for (Partition& partition : plan.partitions) {
    const Graph& graph = partition.lowered.graph;
    const std::string& backend = backends[partition.backend]->name();
    Hasher hasher;
    hasher.Field(partition.structure).Field(NamesDigest(graph).hex());
    hasher.Field(backend).Field(options.weights_version);
    digests.HashInto(graph, hasher);
    if (options.hold_weights || DialectOf(source).needs_held_weights())
      partition.held = digests.KnownOf(graph);
    if (options.lend_tables) partition.lent = TablesToLend(source, partition);
    for (const std::string& name : partition.lent) hasher.Field(name);
    partition.model_id = model_id;
    partition.net_pos = absl::StrCat(position, "@", hasher.Finish().Short());
    partition.payload = WriteModel(graph) +
                        Payload{.model_id = model_id,
                                .position = position++,
                                .backend = backend,
                                .affinity = options.affinity.empty() ? model_id : options.affinity,
                                .ops = FormatRanges(PositionsOf(source, partition.nodes)),
                                .from_onnx = FormatOf(source) == ModelFormat::kOnnx,
                                .held = partition.held,
                                .format = OldestFormatFor(partition),
                                .lent = partition.lent,
                                .batching = partition.batching}
                            .Trailer();
  }
}

}  // namespace kerf
