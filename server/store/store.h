#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "artifact/manifest.h"
#include "base/digest.h"
#include "base/files.h"
#include "server/store/claim.h"
#include "server/store/records.h"
#include "server/store/volume.h"

namespace kerf {

class Store;

// A weight on its way into the store. Leaves nothing behind unless it is committed.
class WeightUpload {
 public:
  WeightUpload(std::unique_ptr<Volume::Reservation> room, std::unique_ptr<PendingFile> file,
               Digest digest, uint64_t size, const Store& store)
      : room_(std::move(room)),
        file_(std::move(file)),
        digest_(std::move(digest)),
        missing_(size),
        store_(&store) {}

  absl::Status Append(std::string_view bytes);
  // Fails unless the bytes have the promised size and digest, and have reached the bucket if there
  // is one.
  absl::Status Commit();

 private:
  std::unique_ptr<Volume::Reservation> room_;
  std::unique_ptr<PendingFile> file_;
  Digest digest_;
  uint64_t missing_;
  const Store* store_;
  Hasher hasher_;
};

struct Swept {
  int64_t freed_bytes = 0;
  int64_t stored_bytes = 0;
};

// One tenant's files: see docs/operations.md. Each is checked before it is trusted. Writes are
// atomic and synced. Safe for concurrent threads and processes.
//
// Here the disk has the only copy. BucketStore overrides what differs when it is a cache.
class Store {
 public:
  // The folders of a tenant.
  static constexpr const char* kWeights = "weights";
  static constexpr const char* kRecords = "records";
  static constexpr const char* kRevisions = "revisions";
  static constexpr const char* kArtifacts = "artifacts";
  static constexpr const char* kParts = "parts";
  static constexpr const char* kDamaged = "damaged";

  // Tries to free this many bytes.
  using MakeRoom = std::function<void(int64_t)>;

  // `tenant` is a Volume::TenantId. `volume` must outlive the store.
  explicit Store(Volume& volume, std::string tenant = "", MakeRoom make_room = nullptr);
  virtual ~Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  Volume& volume() const { return volume_; }
  const std::string& tenant() const { return tenant_; }
  std::filesystem::path Folder(const char* kind) const { return root_ / kind; }
  std::filesystem::path PathOf(const char* kind, const Digest& digest) const {
    return Folder(kind) / digest.hex();
  }

  // Creates the folders, unless they are there. Each write does this too.
  absl::Status Prepare() const;
  // Makes room first if the volume is full, so the caller must not hold the volume's lock.
  absl::StatusOr<std::unique_ptr<Volume::Reservation>> Reserve(int64_t bytes) const;
  // For a file that has failed its check. Returns NOT_FOUND.
  absl::Status SetAside(const std::filesystem::path& path) const;

  // The size of the weight on disk. NOT_FOUND if it is missing, or damaged and so set aside.
  absl::StatusOr<int64_t> VerifyWeight(const Digest& digest) const;
  absl::StatusOr<WeightUpload> BeginUpload(const Digest& digest, int64_t size) const;

  // Writes it to disk, and returns the file. Fails if one of `required` weights is not there.
  absl::StatusOr<FileInfo> WriteRecord(const SealedRecord& record,
                                       std::span<const Digest> required = {}) const;
  // Returns when it was registered. NOT_FOUND if it is gone, or damaged and so set aside.
  absl::StatusOr<int64_t> ReadRecord(const std::filesystem::path& path, store::v1::Record& record,
                                     RevisionStamp* stamp = nullptr) const;

  // Whether its files can be fetched again.
  virtual bool is_cache() const { return false; }
  // The grace period of the others may start anew.
  virtual absl::StatusOr<std::vector<Digest>> FindMissingWeights(
      std::span<const Digest> digests) const;
  // Gets to disk those of `digests` that can be fetched.
  virtual absl::Status FetchWeights(std::span<const Digest> digests) const;
  // Gets it to disk. NOT_FOUND if it cannot be fetched whole.
  virtual absl::StatusOr<Manifest> FetchArtifact(const ArtifactId& id) const;
  // These come before a file takes its place on disk, since that counts as acknowledged. An
  // artifact's parts are the files 0, 1 and so on of `folder`.
  virtual absl::Status PublishWeight(const Digest& digest, const std::filesystem::path& file) const;
  virtual absl::Status PublishArtifact(const ArtifactId& id, const Manifest& manifest,
                                       const std::filesystem::path& folder) const;
  // Waits while another replica compiles it, and then makes others wait. Null if there are none.
  virtual absl::StatusOr<std::unique_ptr<Claim>> ClaimCompile(const ArtifactId& id,
                                                              const Cancelled& cancelled) const;
  // The names of its artifacts, for any CPU. A large store may be slow to show a CPU's first.
  virtual absl::StatusOr<std::set<std::string>> ArtifactsOf(const Digest& fingerprint) const;
  // Ends a collection that has freed `freed_on_disk`: see kerf::Sweep.
  virtual absl::StatusOr<Swept> Sweep(std::chrono::seconds grace,
                                      const std::set<std::string>& needed,
                                      int64_t freed_on_disk) const;

 private:
  Volume& volume_;
  const std::string tenant_;
  const std::filesystem::path root_;
  const MakeRoom make_room_;
  mutable Mutex mutex_;
  // One for each CPU and compiler that had an artifact here at the last listing.
  mutable std::set<std::string> artifact_endings_ KERF_GUARDED_BY(mutex_);
  mutable Pacer artifact_listings_;
};

// FAILED_PRECONDITION with the reason MISSING_WEIGHT, which tells a host to upload its weights.
absl::Status MissingWeight(std::string_view message);
absl::Status MissingWeight(const Digest& digest);
bool IsMissingWeight(const absl::Status& status);

}  // namespace kerf
