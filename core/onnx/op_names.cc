#include "core/onnx/op_names.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/limits.h"
#include "base/text.h"

namespace kerf {
namespace {

constexpr std::string_view kOpPrefix = "op";
constexpr std::string_view kValuePrefix = "v";  // As Anonymized has it.
// How ONNX Runtime's errors introduce a node's name.
constexpr std::string_view kIntroduction = "Name:'";

void NumberFrom(int& next, Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    node.name = absl::StrCat(kOpPrefix, next++);
    for (auto& [name, body] : node.bodies) {
      auto numbered = std::make_shared<Graph>(*body);
      NumberFrom(next, *numbered);
      body = std::move(numbered);
    }
  }
}

std::optional<size_t> NumberAfter(std::string_view prefix, std::string_view word, size_t limit) {
  size_t number = 0;
  if (!absl::ConsumePrefix(&word, prefix)) return std::nullopt;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && number < limit ? std::optional(number) : std::nullopt;
}

}  // namespace

void OpNames::Number(Graph& graph) {
  int next = 0;
  NumberFrom(next, graph);
}

OpNames::OpNames(const Graph& graph) : producers_(graph.values().size(), -1) {
  Add(graph, /*is_main=*/true);
}

void OpNames::Add(const Graph& graph, bool is_main) {
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) {
      if (is_main) producers_[id] = static_cast<int>(names_.size());
    }
    const bool named = !node.name.empty() || node.outputs.empty();
    names_.push_back(named ? node.name : graph.value(node.outputs[0]).name);
    for (const auto& [name, body] : node.bodies) Add(*body, /*is_main=*/false);
  }
}

std::string_view OpNames::Find(std::string_view given) const {
  for (const std::string_view word : absl::StrSplit(given, absl::ByAnyChar(" /_.-"))) {
    if (const auto op = NumberAfter(kOpPrefix, word, names_.size())) return names_[*op];
    const auto value = NumberAfter(kValuePrefix, word, producers_.size());
    if (value && producers_[*value] >= 0) return names_[producers_[*value]];
  }
  return "";
}

std::string OpNames::RestoreIn(std::string_view message) const {
  std::string restored;
  while (true) {
    const size_t at = message.find(kIntroduction);
    if (at == std::string_view::npos) return absl::StrCat(restored, message);
    const size_t start = at + kIntroduction.size();
    const std::string_view given = message.substr(start, message.find('\'', start) - start);
    const std::string_view name = Find(given);
    absl::StrAppend(&restored, message.substr(0, start),
                    name.empty() ? std::string(given) : Printable(name.substr(0, kMaxIdBytes)));
    message.remove_prefix(start + given.size());
  }
}

}  // namespace kerf
