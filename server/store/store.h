#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/digest.h"
#include "base/files.h"
#include "server/store/records.h"
#include "server/store/remote.h"
#include "server/store/volume.h"

namespace kerf {

// A weight on its way into the store. Leaves nothing behind unless it is committed.
class WeightUpload {
 public:
  WeightUpload(std::unique_ptr<Volume::Reservation> room, std::unique_ptr<PendingFile> file,
               Digest digest, uint64_t size, const Remote* remote)
      : room_(std::move(room)),
        file_(std::move(file)),
        digest_(std::move(digest)),
        missing_(size),
        remote_(remote) {}

  absl::Status Append(std::string_view bytes);
  // Fails unless the bytes have the promised size and digest, and have reached the bucket if there
  // is one.
  absl::Status Commit();

 private:
  std::unique_ptr<Volume::Reservation> room_;
  std::unique_ptr<PendingFile> file_;
  Digest digest_;
  uint64_t missing_;
  const Remote* remote_;
  Hasher hasher_;
};

// One tenant's files: see docs/operations.md. Each is checked before it is trusted. Writes are
// atomic and synced. Safe for concurrent threads and processes.
class Store {
 public:
  // The folders of a tenant.
  static constexpr const char* kWeights = "weights";
  static constexpr const char* kRecords = "records";
  static constexpr const char* kArtifacts = "artifacts";
  static constexpr const char* kParts = "parts";
  static constexpr const char* kDamaged = "damaged";

  // Tries to free this many bytes.
  using MakeRoom = std::function<void(int64_t)>;

  // The tenant without a name has the volume's own folder. With `remote`, the files are a cache of
  // that. `volume` must outlive the store.
  explicit Store(Volume& volume, const std::string& tenant = "",
                 std::optional<Remote> remote = std::nullopt, MakeRoom make_room = nullptr);

  Volume& volume() const { return volume_; }
  // Null without a bucket.
  const Remote* remote() const { return remote_ ? &*remote_ : nullptr; }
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
  bool HasWeight(const Digest& digest) const;
  // Asks the bucket if there is one. On disk, the grace period of the others starts anew.
  absl::StatusOr<std::vector<Digest>> FindMissingWeights(std::span<const Digest> digests) const;
  // Copies to disk those of `digests` that only the bucket has.
  absl::Status FetchWeights(std::span<const Digest> digests) const;
  absl::StatusOr<WeightUpload> BeginUpload(const Digest& digest, int64_t size) const;

  // Writes it to disk, and returns the file. FAILED_PRECONDITION if one of `required` weights is
  // not there.
  absl::StatusOr<FileInfo> WriteRecord(const SealedRecord& record,
                                       std::span<const Digest> required = {}) const;
  // Returns when it was registered. NOT_FOUND if it is gone, or damaged and so set aside.
  absl::StatusOr<int64_t> ReadRecord(const std::filesystem::path& path,
                                     store::v1::Record& record) const;

 private:
  Volume& volume_;
  std::filesystem::path root_;
  std::optional<Remote> remote_;
  MakeRoom make_room_;
};

// FAILED_PRECONDITION, which tells a host to upload its weights.
absl::Status LacksWeight(const Digest& digest);

}  // namespace kerf
