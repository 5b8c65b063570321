#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "server/store/store.h"

namespace kerf {

// An artifact is a compiled graph as files, its *parts*. They are stored by digest, and a manifest
// lists them under the graph's fingerprint and the CPU that it was compiled for.
struct ArtifactId {
  // For this machine's CPU.
  static ArtifactId Of(const Digest& fingerprint);

  // "<fingerprint>-<cpu>"
  std::string name;
};

struct Part {
  Digest digest;
  int64_t bytes;
};

// NOT_FOUND if it is missing, or if it or a part is damaged and so set aside.
absl::StatusOr<std::vector<Part>> FindArtifact(const Store& store, const ArtifactId& id);

// The parts' digests, without reading the parts. Fails as FindArtifact does.
absl::StatusOr<std::vector<Digest>> ReadManifest(const Store& store, const ArtifactId& id);

// Moves the files 0, 1 and so on out of `folder`, which is in the store's scratch folder.
absl::StatusOr<std::vector<Part>> SaveArtifact(const Store& store, const ArtifactId& id,
                                               const std::filesystem::path& folder);

bool IsOnlyForOtherCpus(const Store& store, const Digest& fingerprint);

}  // namespace kerf
