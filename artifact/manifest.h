#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/id.h"

namespace kerf {

// One file of an artifact. It is stored under its digest, so artifacts share equal ones.
struct Part {
  Digest digest;
  int64_t bytes;
  uint32_t crc32c;
};

struct Manifest {
  // Nothing if the bytes are damaged, or are another artifact's.
  static std::optional<Manifest> Decode(const ArtifactId& id, std::string_view bytes);
  std::string Encode(const ArtifactId& id) const;

  // The first is the model.
  std::vector<Part> parts;
  // The memory that it takes when loaded, besides the parts. Nothing if that was not measured.
  std::optional<int64_t> private_bytes;
};

}  // namespace kerf
