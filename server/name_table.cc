#include "server/name_table.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace kerf {

absl::StatusOr<GraphName> GraphName::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  GraphName name{std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &name.position)) {
    return Error(absl::StatusCode::kNotFound,
                 "model name %s is not <model_id>:<position>; 'kerf graphs' lists the names",
                 Quote(text));
  }
  return name;
}

std::string GraphName::ToString() const { return absl::StrCat(model_id, ":", position); }

Version::Version(Payload payload, std::vector<Digest> weights, const Engine& engine)
    : payload(std::move(payload)),
      weights(std::move(weights)),
      engine(engine),
      signature(this->payload.signature()),
      fingerprint(Fingerprint(this->payload.graph, this->weights, engine)),
      id(Digest::Of(fingerprint.hex() + NamesDigest(this->payload.graph).hex()).Short()) {}

void NameTable::Add(std::shared_ptr<const Version> version) {
  const MutexLock lock(mutex_);
  Versions& versions = names_[version->name()];
  std::erase_if(versions, [&](const auto& known) { return known->id == version->id; });
  versions.push_back(std::move(version));
}

void NameTable::Announce(const GraphName& name) {
  const MutexLock lock(mutex_);
  names_.try_emplace(name);
}

absl::StatusOr<std::shared_ptr<const Version>> NameTable::Find(const GraphName& name,
                                                               std::string_view id) const {
  const auto missing = [&](std::string_view problem) {
    return Error(absl::StatusCode::kNotFound, "model %s %s", Quote(name.ToString()), problem);
  };
  const MutexLock lock(mutex_);
  const auto entry = names_.find(name);
  if (entry == names_.end()) return missing("is not known; 'kerf graphs' lists the names");
  const Versions& versions = entry->second;
  if (versions.empty()) return missing("has no weights yet; they arrive when a host loads the net");
  if (id.empty()) return versions.back();
  const auto found = std::ranges::find(versions, id, &Version::id);
  if (found == versions.end()) return missing("has no version " + Quote(id));
  return *found;
}

NameTable::Versions NameTable::VersionsOf(const GraphName& name) const {
  const MutexLock lock(mutex_);
  const auto entry = names_.find(name);
  return entry == names_.end() ? Versions() : entry->second;
}

std::map<GraphName, NameTable::Versions> NameTable::Snapshot() const {
  const MutexLock lock(mutex_);
  return names_;
}

}  // namespace kerf
