#include "server/planning/ways.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::planning {
namespace {

// The ops that extend a cache. A decoder that was merged with its first step does so in an If.
constexpr auto kCacheWriters = std::to_array<std::string_view>(
    {"Attention", "Concat", "DecoderMaskedMultiHeadAttention", "GroupQueryAttention", "If",
     "MultiHeadAttention", "QAttention", "ScatterND", "TensorScatter"});

// The inputs that come back as outputs with more written into them, and that a partition takes.
std::set<ValueId> OffloadedCache(const Transformed& result) {
  const Graph& graph = result.analysis.graph;
  std::set<ValueId> cache;
  int outputs = 0;
  for (const ValueId output : graph.outputs()) {
    const Value& present = graph.value(output);
    if (present.producer == kNoNode || !present.type) continue;
    const Node& writer = graph.node(present.producer);
    if (!std::ranges::binary_search(kCacheWriters, writer.op) ||
        result.plan.placement[present.producer].backend == kHost)
      continue;
    const auto is_past = [&](ValueId id) {
      constexpr size_t kLeastRank = 3;
      const Value& past = graph.value(id);
      return past.role == Value::Role::kInput && past.type &&
             past.type->dtype == present.type->dtype && past.type->dims.size() >= kLeastRank;
    };
    auto pasts = writer.reads() | std::views::filter(is_past);
    cache.insert(pasts.begin(), pasts.end());
    outputs += pasts.empty() ? 0 : 1;
  }
  // One alone is as likely a skip connection.
  return outputs > 1 && cache.size() > 1 ? cache : std::set<ValueId>();
}

bool IsAllOffloaded(const v1::Report& report) {
  return std::ranges::all_of(report.host_ops(),
                             [](const auto& op) { return op.added() || op.type() == "Constant"; });
}

// Empty if ONNX Runtime runs all partitions.
std::string OtherBackend(const v1::Report& report) {
  for (const v1::Report::Partition& partition : report.partitions()) {
    if (!partition.backend_version().starts_with("onnxruntime-")) return partition.backend();
  }
  return "";
}

// Empty if nothing speaks against calls.
std::string WhyNotThin(const Transformed& result) {
  const std::vector<Partition>& partitions = result.plan.partitions;
  if (partitions.empty()) return "nothing is offloaded";
  if (!OffloadedCache(result).empty())
    return "its KV cache would cross the wire twice for each token";
  if (std::ranges::none_of(partitions, [](const auto& it) { return it.estimate.is_worthwhile(); }))
    return "a call to kerfd is slow beside its work";
  return "";
}

std::string AsLinked(const Transformed& result, const v1::Report& report) {
  const std::string run =
      report.explanation().lookups().empty() ? "; run 'kerf link'" : "; run 'kerf link --kernels'";
  if (result.analysis.graph.is_onnx())
    return "ONNX Runtime shares its weights with no call and no daemon" + run;
  return IsAllOffloaded(report)
             ? "workers that move to ONNX Runtime need no call and no daemon" + run
             : "only if the host's ops have an ONNX form, which 'kerf link' checks";
}

std::string AsThin(const Transformed& result, const std::string& other_backend) {
  if (!other_backend.empty())
    return absl::StrCat("only kerfd has the backend ", Quote(other_backend),
                        "; run 'kerf transform'");
  const auto is_batchable = [](const Partition& partition) { return !partition.batching.empty(); };
  if (result.analysis.graph.is_onnx() && std::ranges::all_of(result.plan.partitions, is_batchable))
    return "it costs a call for each run, but kerfd joins many small requests into batches";
  return result.analysis.graph.is_onnx()
             ? "it costs a call for each run; for workers that should hold no weights at all"
             : "its workers keep Caffe2, and share the offloaded weights; run 'kerf transform'";
}

}  // namespace

void WarnOfCache(const Transformed& result, v1::Report& report) {
  const std::set<ValueId> cache = OffloadedCache(result);
  if (cache.empty()) return;
  report.add_warnings(absl::StrCat(
      Count(std::ssize(cache), "input"), ", such as ",
      Quote(result.analysis.graph.value(*cache.begin()).name),
      ", look like a KV cache, which a thin model sends to kerfd and back for each token; 'kerf "
      "link' keeps it in the worker, and is several times faster on long texts"));
}

void ReportWays(const Transformed& result, v1::Report& report) {
  const auto add = [&](std::string_view name, const std::string& reason) {
    v1::Explanation::Way& way = *report.mutable_explanation()->add_ways();
    way.set_name(name);
    way.set_reason(reason);
  };
  const std::string against = WhyNotThin(result);
  const std::string other_backend = OtherBackend(report);
  const std::string linked = AsLinked(result, report);
  const std::string thin = against.empty() ? AsThin(result, other_backend) : against;
  const bool is_onnx = result.analysis.graph.is_onnx();
  const bool thin_suits = against.empty() && (!is_onnx || !other_backend.empty());
  if (thin_suits) add("thin", thin);
  add("linked", linked);
  if (!thin_suits) add("thin", thin);
  add("by name", result.whole.obstacle.empty()
                     ? "for callers that have only an HTTP or a gRPC client, at the cost of a call"
                     : "kerfd cannot run all of it: " + report.whole_obstacle());
}

}  // namespace kerf::planning
