#include "artifact/manifest.h"

#include <algorithm>

#include "kerf/store/v1/record.pb.h"

namespace kerf {

std::optional<Manifest> Manifest::Decode(const ArtifactId& id, std::string_view bytes) {
  const std::string_view body = bytes.substr(std::min(Digest::kHexSize, bytes.size()));
  store::v1::Manifest stored;
  if (!bytes.starts_with(Digest::Of(body).hex()) || !stored.ParseFromString(body) ||
      stored.name() != id.name || stored.parts().empty())
    return std::nullopt;
  Manifest manifest;
  for (const store::v1::Manifest::Part& part : stored.parts()) {
    const std::optional<Digest> digest = Digest::Parse(part.sha256());
    if (!digest) return std::nullopt;
    manifest.parts.push_back({*digest, part.bytes(), part.crc32c()});
  }
  if (stored.has_private_bytes()) manifest.private_bytes = stored.private_bytes();
  return manifest;
}

std::string Manifest::Encode(const ArtifactId& id) const {
  store::v1::Manifest stored;
  stored.set_name(id.name);
  for (const Part& part : parts) {
    store::v1::Manifest::Part& out = *stored.add_parts();
    out.set_sha256(part.digest.hex());
    out.set_bytes(part.bytes);
    out.set_crc32c(part.crc32c);
  }
  if (private_bytes) stored.set_private_bytes(*private_bytes);
  const std::string body = stored.SerializeAsString();
  return Digest::Of(body).hex() + body;
}

}  // namespace kerf
