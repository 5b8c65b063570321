#include "client/cli/explain/wording.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace kerf::cli {
namespace {

std::string Memory(int64_t weight_bytes, std::optional<int64_t> activation_bytes) {
  return absl::StrCat(
      FormatBytes(weight_bytes), " of weights, ",
      activation_bytes ? "at most " + FormatBytes(*activation_bytes) + " of" : "no bound on",
      " activations");
}

std::optional<int64_t> PeakOf(const v1::Report::Partition& partition) {
  if (!partition.has_peak_activation_bytes()) return std::nullopt;
  return partition.peak_activation_bytes();
}

std::string TotalMemory(const v1::Report& report) {
  int64_t weight_bytes = 0;
  std::optional<int64_t> peak = 0;
  for (const v1::Report::Partition& partition : report.partitions()) {
    weight_bytes += std::min(partition.weight_bytes(), INT64_MAX - weight_bytes);
    const std::optional<int64_t> own = PeakOf(partition);
    peak = peak && own ? std::max(peak, own) : std::nullopt;
  }
  return absl::StrCat("Memory: ", Memory(weight_bytes, peak), " for each run in progress");
}

std::string Advice(const v1::Explanation::Opportunity& best, int partitions) {
  const std::string merge = absl::StrCat("merge the ", partitions, " partitions into ",
                                         partitions - best.partitions_saved(), " and ");
  return absl::StrCat("Offloading ", best.op_type(), " would ",
                      best.partitions_saved() > 0 ? merge : "", "move ",
                      Count(best.ops_gained(), "op"), " off the host");
}

std::string GeneralReason(const v1::Explanation::Op& op, const v1::Explanation& explanation) {
  std::vector<std::pair<std::string, std::string_view>> names;
  for (const int id : op.inputs())
    names.emplace_back(Quote(explanation.tensors(id).name()), "an input");
  for (const int id : op.outputs())
    names.emplace_back(Quote(explanation.tensors(id).name()), "a result");
  return absl::StrReplaceAll(op.reason(), names);
}

}  // namespace

std::string Percent(double part, double whole) {
  const double tenths = whole > 0 ? std::floor(part / whole * 1000) : 0;
  return absl::StrFormat("%g%%", tenths / 10);
}

std::vector<std::string> Headlines(const v1::Report& report) {
  const v1::Explanation& totals = report.explanation();
  std::vector<std::string> lines = {absl::StrFormat(
      "Offloaded: %d of %s (%s) and %s of the estimated work, in %s", totals.offloaded_op_count(),
      Count(totals.op_count(), "op"), Percent(totals.offloaded_op_count(), totals.op_count()),
      Percent(totals.offloaded_work(), totals.work()),
      Count(report.partitions_size(), "partition"))};
  const auto has_shape = [&](int id) { return !totals.tensors(id).dtype().empty(); };
  const auto unknown = std::ranges::count_if(totals.ops(), [&](const v1::Explanation::Op& op) {
    return std::ranges::none_of(op.outputs(), has_shape);
  });
  if (unknown > 0)
    lines.push_back(
        absl::StrCat("The estimate leaves out ", Count(unknown, "op"), " without shapes"));
  if (!report.partitions().empty()) lines.push_back(TotalMemory(report));
  if (!totals.lookups().empty())
    lines.push_back(absl::StrCat("Fused: ", Count(totals.lookups_size(), "pooled lookup"),
                                 ", for kerf's own kernel"));
  if (!totals.opportunities().empty())
    lines.push_back(Advice(totals.opportunities(0), report.partitions_size()));
  for (const v1::Explanation::Way& way : totals.ways()) {
    const bool is_best = &way == &totals.ways(0);
    lines.push_back(absl::StrCat(is_best ? "Best run " : "Or ", way.name(), ": ", way.reason()));
  }
  return lines;
}

std::string FiguresOf(const v1::Report::Partition& partition, const v1::Explanation& explanation) {
  return absl::StrCat(Count(partition.ops_size(), "op"), ", ",
                      Percent(partition.work(), explanation.work()), " of the work, ",
                      Memory(partition.weight_bytes(), PeakOf(partition)));
}

std::vector<std::string> LookupsOf(const v1::Report::Partition& partition,
                                   const v1::Explanation& explanation) {
  std::vector<std::string> lookups;
  for (const v1::Explanation::Lookup& lookup : explanation.lookups()) {
    if (lookup.partition() == partition.position())
      lookups.push_back(absl::StrCat(lookup.table(), " (", lookup.pooling(), ")"));
  }
  return lookups;
}

std::string BatchingOf(const v1::Report::Partition& partition) {
  // A server of an earlier release does not say.
  if (!partition.has_batchable()) return "no: the server joins no requests";
  if (!partition.batchable()) return "no: " + partition.batch_hazard();
  return partition.pads() ? "yes, and across lengths if a transform finds --pad harmless" : "yes";
}

std::string PaddingOf(const v1::Report::Partition& partition) {
  return partition.padding_safe() ? "safe" : absl::StrCat("not safe: ", partition.padding_hazard());
}

std::string NameOf(const v1::Explanation::Op& op, const v1::Explanation& explanation) {
  std::string_view name = op.name();
  if (name.empty() && !op.outputs().empty()) name = explanation.tensors(op.outputs(0)).name();
  return absl::StrCat(op.type(), " ", name.empty() ? "" : Quote(name) + " ", "(op ", op.net_pos(),
                      ")");
}

std::vector<HostGroup> GroupHostOps(const v1::Explanation& explanation) {
  std::vector<HostGroup> groups;
  absl::flat_hash_map<std::string, size_t> by_reason;
  for (const v1::Explanation::Op& op : explanation.ops()) {
    if (op.has_partition()) continue;
    const auto [entry, is_new] =
        by_reason.try_emplace(GeneralReason(op, explanation), groups.size());
    if (is_new) groups.push_back({std::string(op.reason())});
    HostGroup& group = groups[entry->second];
    if (group.reason != op.reason()) group.reason = entry->first;
    group.ops.push_back(&op);
  }
  std::ranges::stable_sort(groups, std::greater(),
                           [](const HostGroup& group) { return group.ops.size(); });
  return groups;
}

}  // namespace kerf::cli
