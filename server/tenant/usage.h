#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/mutex.h"
#include "server/names/version.h"
#include "server/runtime/graph_cache.h"
#include "server/store/pinned_files.h"

namespace kerf {

// Which of a tenant's versions are leased, and which have been run lately. Thread-safe.
class Usage {
  struct Leased;

 public:
  // Keeps an executable in memory and its version usable, even if its model is deleted.
  class Lease {
   public:
    const Version& version() const;

   private:
    friend class Usage;
    Lease(std::shared_ptr<Leased> leased, GraphCache::Lease memory)
        : leased_(std::move(leased)), memory_(std::move(memory)) {}

    std::shared_ptr<Leased> leased_;
    GraphCache::Lease memory_;
  };

  using Versions = std::vector<std::shared_ptr<const Version>>;

  Lease TakeLease(std::shared_ptr<const Version> version, GraphCache::Lease memory)
      KERF_EXCLUDES(mutex_);
  // Null unless it is leased.
  std::shared_ptr<const Version> FindLeased(const GraphName& name, std::string_view id) const
      KERF_EXCLUDES(mutex_);
  // But for those whose model was deleted under them.
  Versions LeasedVersions() const KERF_EXCLUDES(mutex_);

  void NoteUse(const std::shared_ptr<const Version>& version) KERF_EXCLUDES(mutex_);
  // Those that are leased, or have been used since the last call.
  Versions TakeUsed() KERF_EXCLUDES(mutex_);

  // For a model whose files are about to go. Its leased versions may have to be loaded again.
  absl::Status PinFilesOf(const std::string& model_id, const Store& store) KERF_EXCLUDES(mutex_);
  // Does nothing unless they were pinned.
  absl::Status RestoreFilesOf(const Digest& fingerprint) const KERF_EXCLUDES(mutex_);
  // The weights and fingerprints of the leased versions, but for those whose files are pinned.
  std::set<std::string> NeededDigests() const KERF_EXCLUDES(mutex_);

 private:
  struct Leased {
    const std::shared_ptr<const Version> version;
    std::shared_ptr<const PinnedFiles> pinned;  // Guarded by the mutex.
  };

  std::vector<std::shared_ptr<Leased>> AllLeased() const KERF_REQUIRES(mutex_);

  mutable Mutex mutex_;
  std::map<std::pair<GraphName, std::string>, std::weak_ptr<Leased>> leased_
      KERF_GUARDED_BY(mutex_);
  std::set<std::shared_ptr<const Version>> used_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
