#include "server/changes.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/ir/rewrite.h"
#include "core/ir/text_form.h"

namespace kerf {
namespace {

constexpr size_t kMostWeightsNamed = 5;

// The text that a fingerprint hashes, with the bounds apart from the rest.
struct Text {
  explicit Text(const Graph& graph) {
    const std::string whole = PrintGraph(Anonymized(graph));
    for (const std::string_view line : absl::StrSplit(whole, '\n'))
      (line.starts_with("dim ") ? bounds : structure) += line;
  }

  std::string bounds;
  std::string structure;
};

void AddWeights(const Version& previous, const Version& next, std::vector<std::string>& changes) {
  std::map<std::string_view, const Digest*> before;
  for (size_t i = 0; i < previous.weights.size(); ++i)
    before[previous.signature.weights[i].name] = &previous.weights[i];
  size_t count = 0;
  for (size_t i = 0; i < next.weights.size(); ++i) {
    const std::string& name = next.signature.weights[i].name;
    const Digest* old = before[name];
    if (old == nullptr && i < previous.weights.size())
      old = &previous.weights[i];  // It was renamed.
    if (old != nullptr && *old != next.weights[i] && ++count <= kMostWeightsNamed)
      changes.push_back("weight " + Quote(name));
  }
  if (count > kMostWeightsNamed)
    changes.push_back(Count(static_cast<int64_t>(count - kMostWeightsNamed), "more weight"));
}

}  // namespace

std::vector<std::string> ChangesBetween(const Registry::Entry& previous,
                                        const Registry::Entry& next) {
  std::vector<std::string> changes;
  const Version& old = *previous.version;
  const Version& now = *next.version;
  if (next.has_weights && previous.fingerprint == now.fingerprint.hex()) return changes;
  const Text before(old.payload.graph);
  const Text after(now.payload.graph);
  if (before.structure != after.structure) {
    changes.emplace_back("graph");
    for (const std::string& option : next.options) {
      if (previous.options.empty() || std::ranges::count(previous.options, option) > 0) continue;
      changes.push_back("option " + option.substr(0, option.find('=')));
    }
  } else if (before.bounds != after.bounds) {
    changes.emplace_back("bound");
  }
  AddWeights(old, now, changes);
  if (&old.backend != &now.backend || previous.fingerprint != old.fingerprint.hex())
    changes.emplace_back("backend");
  return changes;
}

}  // namespace kerf
