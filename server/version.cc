#include "server/version.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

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

ParsedPayload::ParsedPayload(std::string bytes, Payload payload, const Backend& backend)
    : bytes(std::move(bytes)),
      payload(std::move(payload)),
      backend(backend),
      signature(this->payload.signature()),
      name{this->payload.model_id, this->payload.position} {}

Version::Version(std::shared_ptr<const ParsedPayload> source, std::vector<Digest> weights)
    : source(std::move(source)),
      weights(std::move(weights)),
      fingerprint(Fingerprint(payload.graph, this->weights, backend)),
      id(Digest::Of(fingerprint.hex() + NamesDigest(payload.graph).hex()).Short()) {}

}  // namespace kerf
