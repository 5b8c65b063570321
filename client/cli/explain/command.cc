#include <iostream>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/explain/page.h"
#include "client/cli/explain/wording.h"
#include "client/cli/output.h"
#include "client/cli/request.h"
#include "client/cli/session.h"
#include "client/cli/thin_net.h"

namespace kerf::cli {
namespace {

// These keep it to about a screen.
constexpr int kMostPartitions = 6;
constexpr size_t kMostReasons = 6;
constexpr size_t kListWidth = 84;
constexpr size_t kMostListLines = 3;

void PrintLine(std::string_view line) { std::cout << Printable(line) << '\n'; }

// After `label`, as many items as fit on a few lines.
template <typename Items, typename Describe>
void PrintList(std::string_view label, const Items& items, Describe describe) {
  std::vector<std::string> lines;
  int64_t left = std::ssize(items);
  for (const auto& item : items) {
    const std::string& text = describe(item);
    if (!lines.empty() && lines.back().size() + text.size() <= kListWidth) {
      absl::StrAppend(&lines.back(), ", ", text);
    } else if (lines.size() < kMostListLines) {
      lines.push_back((lines.empty() ? std::string(label) : std::string(label.size(), ' ')) + text);
    } else {
      absl::StrAppend(&lines.back(), " and ", left, " more");
      break;
    }
    --left;
  }
  for (const std::string& line : lines) PrintLine(line);
}

// By partition: whether the op before its first is on the host.
std::map<int, bool> FollowHostOps(const v1::Explanation& explanation) {
  std::map<int, bool> follows;
  bool after_host_op = false;
  for (const v1::Explanation::Op& op : explanation.ops()) {
    if (op.has_partition()) follows.try_emplace(op.partition(), after_host_op);
    after_host_op = !op.has_partition();
  }
  return follows;
}

void PrintPartitions(const v1::Report& report) {
  std::map<int, bool> follows_host_op = FollowHostOps(report.explanation());
  const auto tensor = [](const v1::TensorBounds& bounds) {
    return absl::StrCat(bounds.name(), " ", FormatBounds(bounds));
  };
  for (const v1::Report::Partition& partition : report.partitions()) {
    if (partition.position() == 0) std::cout << '\n';
    if (partition.position() == kMostPartitions) {
      PrintLine("and " + Count(report.partitions_size() - kMostPartitions, "more partition") +
                ", which --json and --html list");
      return;
    }
    PrintLine(absl::StrCat("Partition ", partition.position(), " on ", partition.backend(), ": ",
                           FiguresOf(partition, report.explanation())));
    // The host's ops are listed below, with their reasons.
    if (!partition.cut_reason().empty() && !follows_host_op[partition.position()])
      PrintLine("  cut      " + partition.cut_reason());
    PrintList("  inputs   ", partition.inputs(), tensor);
    PrintList("  outputs  ", partition.outputs(), tensor);
    PrintList("  fused    ", LookupsOf(partition, report.explanation()), std::identity());
    if (IsLowered(partition.precision())) {
      const auto exact =
          std::ranges::count(partition.operands(), "float32", &v1::Report::Operand::precision);
      PrintLine(absl::StrCat("  tuned    ", partition.precision(), ", with ", exact, " of ",
                             Count(partition.operands_size(), "weight"), " exact"));
    }
    PrintLine("  batching " + BatchingOf(partition));
    PrintLine("  padding  " + PaddingOf(partition));
  }
}

void PrintHostOps(const v1::Explanation& explanation) {
  const std::vector<HostGroup> groups = GroupHostOps(explanation);
  if (!groups.empty()) std::cout << '\n';
  for (const HostGroup& group : groups | std::views::take(kMostReasons)) {
    PrintLine(
        absl::StrCat("On the host, ", Count(std::ssize(group.ops), "op"), ": ", group.reason));
    PrintList("  ", group.ops, [&](const auto* op) { return NameOf(*op, explanation); });
  }
  if (groups.size() > kMostReasons) {
    PrintLine("and " + Count(std::ssize(groups) - kMostReasons, "more reason") +
              ", which --json and --html list");
  }
}

absl::Status RequireOffload(const v1::Explanation& totals, double percent) {
  if (100.0 * totals.offloaded_op_count() >= percent * totals.op_count()) return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition,
               "%s of the ops are offloaded, but --require-offload asks for %g%%",
               Percent(totals.offloaded_op_count(), totals.op_count()), percent);
}

}  // namespace

absl::Status Explain(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const Job job, ReadJob(flags, v1::GOAL_EXPLAIN));
  if (std::vector<std::string> payloads = PayloadsOf(job); !payloads.empty())
    return ExplainThin(flags, std::move(payloads));
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, Ask(*client, job.request, flags));
  const v1::Report& report = response.report();
  if (!flags.html.empty()) {
    KERF_ASSIGN_OR_RETURN(std::string page, RenderPage(flags.net.filename().string(), report));
    KERF_RETURN_IF_ERROR(WriteFiles({{flags.html, std::move(page)}}));
  }
  PrintWarnings(report);
  if (flags.json) {
    KERF_RETURN_IF_ERROR(PrintJson(report));
  } else {
    for (const std::string& line : Headlines(report)) PrintLine(line);
    PrintPartitions(report);
    PrintHostOps(report.explanation());
  }
  return RequireOffload(report.explanation(), flags.require_offload);
}

}  // namespace kerf::cli
