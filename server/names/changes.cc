#include "server/names/changes.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/text.h"
#include "core/ir/text_form.h"

namespace kerf {
namespace {

constexpr size_t kMostWeightsNamed = 5;

// The text that a fingerprint hashes, with the bounds apart from the rest.
struct Text {
  explicit Text(const ParsedPayload& source) {
    const std::string whole = PrintAnonymized(Payload::Parse(source.bytes).value().graph);
    for (const std::string_view line : absl::StrSplit(whole, '\n'))
      (line.starts_with("dim ") ? bounds : structure) += line;
  }

  std::string bounds;
  std::string structure;
};

void AddWeights(const Version& previous, const Version& next, std::vector<Change>& changes) {
  std::map<std::string_view, const Digest*> before;
  for (size_t i = 0; i < previous.weights().size(); ++i)
    before[previous.source().signature.weights[i].name] = &previous.weights()[i];
  size_t count = 0;
  for (size_t i = 0; i < next.weights().size(); ++i) {
    const std::string& name = next.source().signature.weights[i].name;
    const Digest* old = before[name];
    if (old == nullptr && i < previous.weights().size())
      old = &previous.weights()[i];  // It was renamed.
    if (old != nullptr && *old != next.weights()[i] && ++count <= kMostWeightsNamed)
      changes.push_back({"weight", "weight " + Quote(name)});
  }
  if (count > kMostWeightsNamed)
    changes.push_back(
        {"weight", Count(static_cast<int64_t>(count - kMostWeightsNamed), "more weight")});
}

void AddStructure(const Record::Entry& previous, const Record::Entry& next,
                  std::vector<Change>& changes) {
  if (previous.source->hasher.GraphId({}) == next.source->hasher.GraphId({})) return;
  if (previous.source->precisions != next.source->precisions) {
    changes.push_back({"graph", "precision"});
    return;
  }
  const Text before(*previous.source);
  const Text after(*next.source);
  if (before.structure == after.structure) {
    if (before.bounds != after.bounds) changes.push_back({"bound", "bound"});
    return;
  }
  changes.push_back({"graph", "graph"});
  if (previous.options->empty()) return;
  for (const std::string& option : *next.options) {
    if (std::ranges::count(*previous.options, option) == 0)
      changes.push_back({"graph", "option " + option.substr(0, option.find('='))});
  }
}

}  // namespace

std::vector<Change> ChangesBetween(const Record::Entry& previous, const Record::Entry& next) {
  std::vector<Change> changes;
  if (next.version && previous.fingerprint == next.version->fingerprint().hex()) return changes;
  AddStructure(previous, next, changes);
  if (next.version) AddWeights(*previous.version, *next.version, changes);
  if (previous.source->backend != next.source->backend ||
      previous.fingerprint != previous.version->fingerprint().hex())
    changes.push_back({"backend", "backend"});
  return changes;
}

}  // namespace kerf
