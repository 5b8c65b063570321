#pragma once

#include <memory>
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

// A payload as it is parsed and checked once, for all the weights that it comes with.
struct ParsedPayload {
  ParsedPayload(std::string bytes, Payload payload, const Backend& backend);

  std::string bytes;
  Payload payload;
  const Backend& backend;
  Signature signature;
  GraphName name;
};

// One content of a name: the tensors' names, and all that is needed to compile the graph.
struct Version {
  // `weights` are in the order of the payload's.
  Version(std::shared_ptr<const ParsedPayload> source, std::vector<Digest> weights);

  const GraphName& name() const { return source->name; }

  std::shared_ptr<const ParsedPayload> source;
  const Payload& payload = source->payload;
  const Backend& backend = source->backend;
  const Signature& signature = source->signature;
  std::vector<Digest> weights;
  Digest fingerprint;
  std::string id;
};

}  // namespace kerf
