#include "core/onnx/fuse/find.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "core/passes/lower.h"

namespace kerf::fuse {
namespace {

// Follows which nodes lose their last reader as lookups replace others.
class Replacer {
 public:
  explicit Replacer(const Graph& graph)
      : graph_(graph), reads_(CountReads(graph)), replaced_(graph.nodes().size()) {
    // Exporters leave ops that nothing needs, and those are no readers.
    for (NodeId id = graph.node_count(); id-- > 0;) {
      const Node& node = graph.node(id);
      const auto is_read = [&](ValueId output) { return reads_[output] > 0; };
      if (!node.pinned.empty() || std::ranges::any_of(node.outputs, is_read)) continue;
      replaced_[id] = true;
      for (const ValueId input : node.reads()) --reads_[input];
    }
  }

  const std::vector<bool>& replaced() const { return replaced_; }

  // Changes nothing and returns false if the match's last op or its gathered rows would remain.
  bool Replace(const Match& match) {
    changes_.clear();
    const NodeId last = graph_.value(match.result).producer;
    const auto is_read = [&](ValueId id) { return id != match.result && ReadsOf(id) > 0; };
    if (std::ranges::any_of(graph_.node(last).outputs, is_read)) return false;
    for (const ValueId id : match.operands()) ++changes_[id];
    std::vector<NodeId> unneeded = {last};
    for (size_t i = 0; i < unneeded.size(); ++i) {
      for (const ValueId id : graph_.node(unneeded[i]).reads()) {
        --changes_[id];
        const NodeId producer = graph_.value(id).producer;
        if (producer != kNoNode && graph_.node(producer).pinned.empty() &&
            std::ranges::none_of(graph_.node(producer).outputs, is_read))
          unneeded.push_back(producer);
      }
    }
    if (std::ranges::any_of(match.gathered, is_read)) return false;
    for (const auto& [id, change] : changes_) reads_[id] += change;
    for (const NodeId id : unneeded) replaced_[id] = true;
    return true;
  }

 private:
  int ReadsOf(ValueId id) const {
    const auto change = changes_.find(id);
    return reads_[id] + (change == changes_.end() ? 0 : change->second);
  }

  const Graph& graph_;
  std::vector<int> reads_;
  absl::flat_hash_map<ValueId, int> changes_;
  std::vector<bool> replaced_;
};

std::optional<Match> MatchAny(const Graph& graph, const Node& last) {
  for (const auto matcher : {MatchReducedGather, MatchBagLoop, MatchSegmentSum}) {
    if (std::optional<Match> match = matcher(graph, last)) return match;
  }
  return std::nullopt;
}

}  // namespace

std::vector<ValueId> Match::operands() const {
  std::vector<ValueId> all = {table, indices, bags, weights, scales};
  std::erase(all, kNoValue);
  return all;
}

Fusions FindLookups(const Graph& graph) {
  Replacer replacer(graph);
  absl::flat_hash_map<NodeId, Match> matches;
  // From the back, so that a mean is found before the sum in it.
  for (NodeId id = graph.node_count(); id-- > 0;) {
    if (replacer.replaced()[id] || !graph.node(id).pinned.empty()) continue;
    std::optional<Match> match = MatchAny(graph, graph.node(id));
    if (match && replacer.Replace(*match)) matches[id] = *std::move(match);
  }
  Fusions fusions{.replaced = replacer.replaced()};
  // By value: the most lookups on a path to it.
  std::vector<size_t> depths(graph.values().size());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    size_t depth = 0;
    for (const ValueId input : graph.node(id).reads()) depth = std::max(depth, depths[input]);
    if (const auto match = matches.find(id); match != matches.end()) {
      if (++depth > fusions.groups.size()) fusions.groups.emplace_back();
      fusions.groups[depth - 1].push_back(std::move(match->second));
    }
    for (const ValueId output : graph.node(id).outputs) depths[output] = depth;
  }
  return fusions;
}

}  // namespace kerf::fuse
