#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/store/store.h"

namespace kerf {

// Hard links to what an executable is loaded from, which outlast the files' removal from the store.
// They go with this object, or with its process.
class PinnedFiles {
 public:
  // Its artifact, or without one its weights. Leaves out what is not on disk.
  static absl::StatusOr<std::unique_ptr<PinnedFiles>> Of(const Store& store,
                                                         const Digest& fingerprint,
                                                         std::span<const Digest> weights);

  // Puts them back, as files that no record needs.
  absl::Status Restore() const;

 private:
  PinnedFiles(const Store& store, std::unique_ptr<ScratchFolder> links)
      : store_(store), links_(std::move(links)) {}

  const Store& store_;
  const std::unique_ptr<ScratchFolder> links_;
  std::vector<std::filesystem::path> paths_;  // Link i is to the file at path i.
};

}  // namespace kerf
