#include "client/cli/explain/drawing.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/interrupt.h"
#include "client/cli/output.h"
#include "client/cli/program.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

constexpr size_t kLongestLine = 48;
constexpr size_t kMostListed = 3;
// Graphviz slows steeply with the number of boxes that edges pass, in all.
constexpr size_t kMostEdgeLength = 1000;

using Lines = std::vector<std::string>;

// A quoted DOT string. In a label, Graphviz also reads backslashes and HTML's entities.
std::string Label(Lines lines) {
  for (std::string& line : lines) {
    line = Printable(line);
    if (size_t end = kLongestLine; line.size() > end) {
      while ((line[end] & 0xC0) == 0x80) --end;  // Not within a character.
      line.erase(end).append("...");
    }
    absl::StrReplaceAll({{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}}, &line);
  }
  return "\"" + absl::StrJoin(lines, "\\n") + "\"";
}

std::set<int> PlacesOf(const v1::Explanation& explanation, Box box) {
  std::set<int> places;
  for (int i = box.begin; i < box.end; ++i) places.insert(PlaceOf(explanation, i));
  return places;
}

// "6 Conv, 6 Relu, 3 Concat, ..."
std::string FrequentTypes(const v1::Explanation& explanation, Box box) {
  std::map<std::string_view, int> counts;
  for (int i = box.begin; i < box.end; ++i) ++counts[explanation.ops(i).type()];
  std::vector<std::pair<std::string_view, int>> types(counts.begin(), counts.end());
  std::ranges::stable_sort(types, std::greater(), [](const auto& type) { return type.second; });
  Lines listed;
  for (const auto& [type, count] : types | std::views::take(kMostListed))
    listed.push_back(absl::StrCat(count, " ", type));
  if (types.size() > kMostListed) listed.emplace_back("...");
  return absl::StrJoin(listed, ", ");
}

std::string NodeFor(const v1::Explanation& explanation, Box box, size_t index) {
  const v1::Explanation::Op& last = explanation.ops(box.end - 1);
  const std::string places = PlacesIn(explanation, box);
  Lines lines = {absl::StrCat(last.type(), " (op ", last.net_pos(), ")")};
  if (box.size() > 1)
    lines = {absl::StrCat(Count(box.size(), "op"), ": ", FrequentTypes(explanation, box))};
  if (!last.outputs().empty()) {
    const v1::TensorBounds& result = explanation.tensors(last.outputs(0));
    lines.emplace_back(result.name());
    lines.push_back(FormatBounds(result));
  }
  const std::set<int> all = PlacesOf(explanation, box);
  return absl::StrFormat(
      "b%1$d [label=%2$s, href=\"#box-%1$d\", tooltip=%3$s, fillcolor=\"%4$s\", shape=%5$s, "
      "style=\"filled%6$s\"]\n",
      index, Label(lines), Label({places}), all.size() == 1 ? ColourOf(*all.begin()) : "white",
      box.size() > 1 ? "box3d" : "box", all == std::set{-1} ? ",dashed" : "");
}

// A net can have hundreds of inputs or outputs, so those of one box share a node.
std::string EdgeNode(const v1::Explanation& explanation, const std::string& id,
                     const std::vector<int>& tensors) {
  Lines lines;
  for (const int tensor : tensors | std::views::take(kMostListed))
    lines.emplace_back(explanation.tensors(tensor).name());
  if (tensors.size() == 1) lines.push_back(FormatBounds(explanation.tensors(tensors[0])));
  if (tensors.size() > kMostListed)
    lines.push_back(absl::StrCat("and ", tensors.size() - kMostListed, " more"));
  return absl::StrFormat("%s [label=%s, shape=box, style=rounded]\n", id, Label(lines));
}

// Length, source and target.
using Edges = std::set<std::tuple<size_t, std::string, std::string>>;

std::string ShortestEdges(const Edges& edges) {
  std::string dot;
  size_t total = 0;
  int64_t left = std::ssize(edges);
  for (const auto& [length, from, to] : edges) {
    total += length;
    if (total > kMostEdgeLength)
      return absl::StrCat(
          dot, "labelloc=t; label=", Label({"Not drawn: " + Count(left, "long edge")}), "\n");
    absl::StrAppend(&dot, from, " -> ", to, "\n");
    --left;
  }
  return dot;
}

std::string ToDot(const v1::Explanation& explanation, std::span<const Box> boxes) {
  std::string dot = R"(digraph net {
graph [fontname=Helvetica, nodesep=0.25, ranksep=0.28, bgcolor=transparent, nslimit=4, mclimit=0.5]
node [fontname=Helvetica, fontsize=11, color="#55606e", margin="0.16,0.09"]
edge [color="#7b8694", arrowsize=0.6]
)";
  const std::set<int> inputs(explanation.inputs().begin(), explanation.inputs().end());
  struct Source {
    std::string node;
    size_t box = 0;  // The one that it is, or stands beside.
  };
  std::vector<Source> sources(explanation.tensors_size());
  Edges edges;
  std::map<std::string, std::vector<int>> edge_nodes;
  for (size_t b = 0; b < boxes.size(); ++b) {
    dot += NodeFor(explanation, boxes[b], b);
    const std::string node = absl::StrCat("b", b);
    for (int i = boxes[b].begin; i < boxes[b].end; ++i) {
      for (const int id : explanation.ops(i).inputs()) {
        Source& source = sources[id];
        if (source.node.empty() && inputs.contains(id)) {
          source = {"into_" + node, b};
          edge_nodes[source.node].push_back(id);
        }
        if (!source.node.empty() && source.node != node)
          edges.emplace(b - source.box, source.node, node);
      }
      for (const int id : explanation.ops(i).outputs()) sources[id] = {node, b};
    }
  }
  for (const int id : explanation.outputs()) {
    const std::string& node = sources[id].node;
    if (node.empty()) continue;
    edge_nodes["from_" + node].push_back(id);
    edges.emplace(0, node, "from_" + node);
  }
  for (const auto& [id, tensors] : edge_nodes) dot += EdgeNode(explanation, id, tensors);
  return dot + ShortestEdges(edges) + "}\n";
}

}  // namespace

std::string ColourOf(int place) {
  // Light enough for black text. The host's boxes are also dashed, for those who see few colours.
  static constexpr std::array kColours = {"#a8d1f5", "#ffd08a", "#a9e2bd", "#f5b5cb",
                                          "#cdbdf2", "#f2ea8f", "#9fe3e0", "#e3c1a6"};
  return place < 0 ? "#e6e6e6" : kColours[place % kColours.size()];
}

std::string PlacesIn(const v1::Explanation& explanation, Box box) {
  std::set<int> places = PlacesOf(explanation, box);
  const bool host = places.erase(-1) > 0;
  if (places.empty()) return "Host";
  return (places.size() == 1
              ? absl::StrCat("Partition ", *places.begin())
              : absl::StrCat("Partitions ", *places.begin(), " to ", *places.rbegin())) +
         (host ? " and the host" : "");
}

absl::StatusOr<std::string> Draw(const v1::Explanation& explanation, std::span<const Box> boxes) {
  KERF_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  const std::filesystem::path dot = folder->path() / "net.dot";
  const std::filesystem::path drawn = folder->path() / "net.svg";
  KERF_RETURN_IF_ERROR(WriteFile(dot, ToDot(explanation, boxes)));
  const absl::Status status =
      RunProgram({"dot", "-Tsvg", "-o", drawn, dot}, {}, folder->path() / "log");
  if (absl::IsNotFound(status))
    return Error(status.code(), "%s; --html needs Graphviz on the PATH", status.message());
  KERF_RETURN_IF_ERROR(Within("Graphviz", status));
  KERF_ASSIGN_OR_RETURN(const std::string file, ReadFile(drawn));
  return file.substr(std::min(file.find("<svg"), file.size()));
}

}  // namespace kerf::cli
