#include "client/cli/explain/page.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/explain/drawing.h"
#include "client/cli/explain/wording.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"

namespace kerf::cli {
namespace {

// A link makes its section the :target, which then covers the overview.
constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { margin: 0; font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: white }
#graph, #overview, .box { position: fixed; inset: 0; overflow: auto; padding: 20px 24px }
#graph { right: 50%; text-align: center; background: #fafbfc; border-right: 1px solid #d9dee4 }
#graph a:hover polygon, #graph a:focus polygon { stroke: black; stroke-width: 2 }
#overview, .box { left: 50%; background: white; overflow-wrap: anywhere }
.box:not(:target) { display: none }
h1 { font-size: 20px; margin: 0 0 8px }
h2 { font-size: 16px; margin: 22px 0 6px }
h3 { font-size: 14px; margin: 14px 0 4px; padding-left: 8px; border-left: 14px solid }
p { margin: 3px 0 }
a { color: #0b5cad }
dl { display: grid; grid-template-columns: 72px 1fr; margin: 2px 0 }
dt { color: #5b6675; grid-column: 1 }
dd { margin: 0; grid-column: 2 }
code { font-size: 12.5px; color: #44506a }
summary { cursor: pointer; margin-top: 6px }
.note { color: #5b6675 }
@media (max-width: 800px) {
  #graph { inset: 0 0 50% 0; border-bottom: 1px solid #d9dee4 }
  #overview, .box { inset: 50% 0 0 0 }
}
</style>
)";

std::string Text(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string Element(std::string_view tag, std::string_view text) {
  return absl::StrCat("<", tag, ">", Text(text), "</", tag, ">\n");
}

std::string Heading(int place, std::string_view text) {
  return absl::StrFormat("<h3 style=\"border-color: %s\">%s</h3>\n", ColourOf(place), Text(text));
}

std::string Row(std::string_view term, std::string_view text) {
  return Element("dt", term) + Element("dd", text);
}

using Tensors = std::vector<const v1::TensorBounds*>;

std::string Rows(std::string_view term, const Tensors& tensors) {
  std::string html = tensors.empty() ? "" : Element("dt", term);
  for (const v1::TensorBounds* tensor : tensors)
    absl::StrAppend(&html, "<dd>", Text(tensor->name()), " ",
                    Element("code", FormatBounds(*tensor)), "</dd>");
  return html;
}

std::string PartitionSummary(const v1::Report::Partition& partition,
                             const v1::Explanation& explanation) {
  const auto pointers = [](const auto& field) {
    return Tensors(field.pointer_begin(), field.pointer_end());
  };
  const std::string fused = absl::StrJoin(LookupsOf(partition, explanation), ", ");
  return absl::StrCat(
      Heading(partition.position(),
              absl::StrCat("Partition ", partition.position(), " on ", partition.backend())),
      Element("p", FiguresOf(partition, explanation)), "<dl>",
      partition.cut_reason().empty() ? "" : Row("Cut", partition.cut_reason()),
      Rows("Inputs", pointers(partition.inputs())), Rows("Outputs", pointers(partition.outputs())),
      fused.empty() ? "" : Row("Fused", fused), Row("Batching", BatchingOf(partition)),
      Row("Padding", PaddingOf(partition)), "</dl>\n");
}

std::string HostSummary(const v1::Explanation& explanation, std::span<const Box> boxes) {
  absl::flat_hash_map<const v1::Explanation::Op*, size_t> box_of;
  for (size_t b = 0; b < boxes.size(); ++b) {
    for (int i = boxes[b].begin; i < boxes[b].end; ++i) box_of[&explanation.ops(i)] = b;
  }
  constexpr size_t kMostShownAtOnce = 8;
  std::string html;
  for (const HostGroup& group : GroupHostOps(explanation)) {
    absl::StrAppend(
        &html, group.ops.size() <= kMostShownAtOnce ? "<details open>" : "<details>",
        Element("summary", absl::StrCat(Count(std::ssize(group.ops), "op"), ": ", group.reason)),
        "<ul>");
    for (const v1::Explanation::Op* op : group.ops)
      absl::StrAppendFormat(&html, "<li><a href=\"#box-%d\">%s</a>\n", box_of[op],
                            Text(NameOf(*op, explanation)));
    html += "</ul></details>\n";
  }
  return html.empty() ? html : Element("h2", "On the host") + html;
}

std::string Overview(std::string_view title, const v1::Report& report, std::span<const Box> boxes) {
  std::string html = Element("h1", title);
  for (const std::string& line : Headlines(report)) html += Element("p", line);
  html +=
      "<p class=\"note\">Click a box for its ops' shapes. Grey, dashed boxes stay on the "
      "host.</p>\n";
  if (!report.partitions().empty()) html += Element("h2", "Partitions");
  for (const v1::Report::Partition& partition : report.partitions())
    html += PartitionSummary(partition, report.explanation());
  html += HostSummary(report.explanation(), boxes);
  if (!report.warnings().empty()) html += Element("h2", "Warnings");
  for (const std::string& warning : report.warnings()) html += Element("p", warning);
  return html;
}

std::string OpDetails(const v1::Explanation& explanation, int index,
                      const std::vector<bool>& is_weight) {
  const v1::Explanation::Op& op = explanation.ops(index);
  Tensors inputs;
  Tensors weights;
  Tensors outputs;
  for (const int id : op.inputs())
    (is_weight[id] ? weights : inputs).push_back(&explanation.tensors(id));
  for (const int id : op.outputs()) outputs.push_back(&explanation.tensors(id));
  return absl::StrCat(Heading(PlaceOf(explanation, index), NameOf(op, explanation)), "<dl>",
                      op.has_partition() ? "" : Row("Reason", op.reason()), Rows("Inputs", inputs),
                      Rows("Weights", weights), Rows("Outputs", outputs), "</dl>\n");
}

}  // namespace

absl::StatusOr<std::string> RenderPage(std::string_view title, const v1::Report& report) {
  const Progress progress("drawing the graph");
  const v1::Explanation& explanation = report.explanation();
  const std::vector<Box> boxes = Fold(explanation);
  KERF_ASSIGN_OR_RETURN(const std::string drawing, Draw(explanation, boxes));
  std::string html = absl::StrCat(
      kHead, Element("title", absl::StrCat(title, " - kerf explain")), "<nav id=\"graph\">\n",
      drawing, "</nav>\n<main id=\"overview\">\n", Overview(title, report, boxes), "</main>\n");
  std::vector<bool> is_weight(explanation.tensors_size());
  for (const int id : explanation.weights()) is_weight[id] = true;
  for (size_t b = 0; b < boxes.size(); ++b) {
    absl::StrAppend(&html, R"(<section class="box" id="box-)", b, "\">\n",
                    "<p><a href=\"#overview\">Back to the overview</a></p>\n",
                    Element("h2", absl::StrCat(PlacesIn(explanation, boxes[b]), ": ",
                                               Count(boxes[b].size(), "op"))));
    for (int i = boxes[b].begin; i < boxes[b].end; ++i)
      html += OpDetails(explanation, i, is_weight);
    html += "</section>\n";
  }
  return html + "</html>\n";
}

}  // namespace kerf::cli
