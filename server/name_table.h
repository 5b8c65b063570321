#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "core/base/digest.h"
#include "core/base/mutex.h"
#include "core/ir/signature.h"
#include "core/payload.h"

namespace kerf {

struct GraphName {
  // Reads "<model_id>:<position>", split at the last colon.
  static absl::StatusOr<GraphName> Parse(std::string_view text);
  std::string ToString() const;

  std::string model_id;
  int position = 0;

  auto operator<=>(const GraphName&) const = default;
};

// One content of a name: the tensors' names, and all that is needed to compile the graph.
struct Version {
  // `weights` are in the order of the payload's.
  Version(Payload payload, std::vector<Digest> weights, const Engine& engine);

  GraphName name() const { return {payload.model_id, payload.position}; }

  Payload payload;
  std::vector<Digest> weights;
  const Engine& engine;
  Signature signature;
  Digest fingerprint;
  std::string id;
};

// The cache's upper level: the versions of each name. Thread-safe.
class NameTable {
 public:
  using Versions = std::vector<std::shared_ptr<const Version>>;  // The latest is last.

  // Makes `version` the latest of its name, whether or not it is new.
  void Add(std::shared_ptr<const Version> version) KERF_EXCLUDES(mutex_);
  // Notes a name whose weights are not known yet.
  void Announce(const GraphName& name) KERF_EXCLUDES(mutex_);

  // An empty `id` finds the latest. NOT_FOUND says what is missing.
  absl::StatusOr<std::shared_ptr<const Version>> Find(const GraphName& name,
                                                      std::string_view id) const
      KERF_EXCLUDES(mutex_);
  Versions VersionsOf(const GraphName& name) const KERF_EXCLUDES(mutex_);
  std::map<GraphName, Versions> Snapshot() const KERF_EXCLUDES(mutex_);

 private:
  mutable Mutex mutex_;
  std::map<GraphName, Versions> names_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
