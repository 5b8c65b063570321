#include "server/store/pinned_files.h"

#include "base/status.h"
#include "server/store/artifacts.h"

namespace kerf {

absl::StatusOr<std::unique_ptr<PinnedFiles>> PinnedFiles::Of(const Store& store,
                                                             const Digest& fingerprint,
                                                             std::span<const Digest> weights) {
  const ArtifactId id = ArtifactId::Of(fingerprint);
  std::vector<std::filesystem::path> paths;
  if (const absl::StatusOr<Manifest> manifest = ReadManifest(store, id); manifest.ok()) {
    for (const Part& part : manifest->parts)
      paths.push_back(store.PathOf(Store::kParts, part.digest));
    paths.push_back(store.Folder(Store::kArtifacts) / id.name);
  } else {
    for (const Digest& weight : weights) paths.push_back(store.PathOf(Store::kWeights, weight));
  }
  KERF_ASSIGN_OR_RETURN(auto links, ScratchFolder::Create(store.volume().scratch()));
  std::unique_ptr<PinnedFiles> pinned(new PinnedFiles(store, std::move(links)));
  for (std::filesystem::path& path : paths) {
    const std::filesystem::path to = pinned->links_->path() / std::to_string(pinned->paths_.size());
    if (link(path.c_str(), to.c_str()) == 0) {
      pinned->paths_.push_back(std::move(path));
    } else if (errno != ENOENT) {
      return absl::ErrnoToStatus(errno, "cannot keep the files of a leased graph");
    }
  }
  // It is locked by now, so once this process has ended, nobody need wait to remove it.
  std::error_code error;
  std::filesystem::last_write_time(pinned->links_->path(),
                                   std::chrono::file_clock::now() - std::chrono::minutes(1), error);
  return pinned;
}

absl::Status PinnedFiles::Restore() const {
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, store_.volume().Lock(/*alone=*/false));
  for (size_t i = 0; i < paths_.size(); ++i) {
    if (link((links_->path() / std::to_string(i)).c_str(), paths_[i].c_str()) != 0 &&
        errno != EEXIST)
      return absl::ErrnoToStatus(errno, "cannot restore the files of a leased graph");
  }
  return absl::OkStatus();
}

}  // namespace kerf
