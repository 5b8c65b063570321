#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "artifact/manifest.h"

// A folder of linked models, and their weights in kerf-parts beside them.
namespace kerf::cli {

inline constexpr const char* kPartsFolder = "kerf-parts";

// macOS leaves a file "._NAME" beside each one that it copies.
bool IsNamedAsModel(const std::filesystem::path& file);

struct Placed {
  int64_t parts = 0;
  int64_t bytes = 0;
  // If a hard link was wanted and failed, why.
  std::string link_error;
  // Why the graph is not optimized, if it is not.
  std::string note;
};

// Fails as PlaceLinked would on `out` itself.
absl::Status CheckCanPlace(const std::filesystem::path& out);

// Writes the artifact, whose files are in `store`, as the model `out`. A worker that opens `out`
// meanwhile gets the old model or the new one, and no file that a worker has open is changed.
absl::StatusOr<Placed> PlaceLinked(const Manifest& manifest, const std::filesystem::path& store,
                                   const std::filesystem::path& out, bool copy);

// Replaces `to` at once.
absl::Status CopyWhole(const std::filesystem::path& from, const std::filesystem::path& to);

struct Pruned {
  int64_t parts = 0;
  int64_t bytes = 0;
};
// Removes the parts that no file in the folder names, and what links that were killed have left.
absl::Status PruneParts(const std::filesystem::path& folder, Pruned& pruned);

}  // namespace kerf::cli
