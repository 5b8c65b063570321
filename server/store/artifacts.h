#pragma once

#include <filesystem>
#include <functional>

#include "artifact/manifest.h"
#include "server/store/store.h"

// Artifacts on disk: a manifest under the artifact's name, and the parts under their digests.
namespace kerf {

// NOT_FOUND if it is missing, or if it or a part is damaged and so set aside.
//
// `meanwhile` is called while the parts are still being checked. By then all have their sizes, and
// the first, which is the model, is known to be whole.
absl::Status FindArtifact(const Store& store, const ArtifactId& id,
                          const std::function<void(const Manifest&)>& meanwhile = nullptr);

// As FindArtifact, without reading the parts.
absl::StatusOr<Manifest> ReadManifest(const Store& store, const ArtifactId& id);
absl::Status WriteManifest(const Store& store, const ArtifactId& id, const Manifest& manifest);

// Takes the files 0, 1 and so on of `folder`, which is in the store's scratch folder.
absl::StatusOr<Manifest> SaveArtifact(const Store& store, const ArtifactId& id,
                                      const std::filesystem::path& folder,
                                      std::optional<int64_t> private_bytes = std::nullopt);

// Gets the parts that the disk lacks onto it, and then the manifest. `produce` leaves part i in the
// file that it returns.
absl::Status InstallArtifact(
    const Store& store, const ArtifactId& id, const Manifest& manifest,
    const std::function<absl::StatusOr<std::filesystem::path>(size_t i)>& produce);

// A compiler reports a write that failed in its own words, if at all. So while its files are still
// in `folder`, this tries one more.
absl::Status CheckRoomIsLeft(const std::filesystem::path& folder);

// The error of that check, with the reason NO_ROOM.
absl::Status DiskFilledUp();

bool IsOnlyForOtherCpus(const Store& store, const Digest& fingerprint);

}  // namespace kerf
