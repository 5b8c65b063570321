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

  std::string fingerprint() const { return name.substr(0, Digest::kHexSize); }

  // "<fingerprint>-<cpu>"
  std::string name;
};

struct Part {
  Digest digest;
  int64_t bytes;
  uint32_t crc32c;
};

// Looks on disk. NOT_FOUND if it is missing, or if it or a part is damaged and so set aside.
//
// `meanwhile` gets the parts while they are still being checked. By then all have their sizes, and
// the first, which is the model, is known to be whole.
absl::Status FindArtifact(const Store& store, const ArtifactId& id,
                          const std::function<void(std::span<const Part>)>& meanwhile = nullptr);

// Copies it to disk from the store's bucket. NOT_FOUND if it is not whole there.
absl::StatusOr<std::vector<Part>> FetchArtifact(const Store& store, const ArtifactId& id);

// As FindArtifact, without reading the parts.
absl::StatusOr<std::vector<Part>> ReadManifest(const Store& store, const ArtifactId& id);
// Nothing if the bytes are damaged.
std::optional<std::vector<Part>> DecodeManifest(const ArtifactId& id, std::string_view bytes);

// Takes the files 0, 1 and so on of `folder`, which is in the store's scratch folder.
absl::StatusOr<std::vector<Part>> SaveArtifact(const Store& store, const ArtifactId& id,
                                               const std::filesystem::path& folder);

bool IsOnlyForOtherCpus(const Store& store, const Digest& fingerprint);

}  // namespace kerf
