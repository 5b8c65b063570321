#pragma once

#include <string>
#include <vector>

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
  Version(Payload payload, std::vector<Digest> weights, const Backend& backend);

  GraphName name() const { return {payload.model_id, payload.position}; }

  Payload payload;
  std::vector<Digest> weights;
  const Backend& backend;
  Signature signature;
  Digest fingerprint;
  std::string id;
};

}  // namespace kerf
