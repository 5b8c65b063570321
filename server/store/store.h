#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/digest.h"
#include "server/files.h"
#include "server/store/volume.h"

namespace kerf::store::v1 {
class Record;
class Record_Entry;
}  // namespace kerf::store::v1

namespace kerf {

// A weight on its way into the store. Leaves nothing behind unless it is committed.
class WeightUpload {
 public:
  WeightUpload(std::unique_ptr<Volume::Reservation> room, std::unique_ptr<PendingFile> file,
               Digest digest, uint64_t size)
      : room_(std::move(room)),
        file_(std::move(file)),
        digest_(std::move(digest)),
        missing_(size) {}

  absl::Status Append(std::string_view bytes);
  // Fails unless the bytes have the promised size and digest.
  absl::Status Commit();

 private:
  std::unique_ptr<Volume::Reservation> room_;
  std::unique_ptr<PendingFile> file_;
  Digest digest_;
  uint64_t missing_;
  Hasher hasher_;
};

// One tenant's files: see docs/operations.md. Each is checked against a digest before it is
// trusted. Writes are atomic and synced. Safe for concurrent threads and processes.
class Store {
 public:
  // The folders of a tenant.
  static constexpr const char* kWeights = "weights";
  static constexpr const char* kRecords = "records";
  static constexpr const char* kArtifacts = "artifacts";
  static constexpr const char* kParts = "parts";
  static constexpr const char* kDamaged = "damaged";

  // The tenant without a name has the volume's own folder. `volume` must outlive the store.
  explicit Store(Volume& volume, const std::string& tenant = "");

  Volume& volume() const { return volume_; }
  std::filesystem::path Folder(const char* kind) const { return root_ / kind; }
  std::filesystem::path PathOf(const char* kind, const Digest& digest) const {
    return Folder(kind) / digest.hex();
  }

  // Creates the folders, unless they are there. Each write does this too.
  absl::Status Prepare() const;

  // The size of a weight or a part. NOT_FOUND if it is missing, or damaged and so set aside.
  absl::StatusOr<int64_t> Verify(const char* kind, const Digest& digest) const;
  void SetAside(const std::filesystem::path& path) const;

  bool HasWeight(const Digest& digest) const;
  // As HasWeight, for a caller who will count on the answer: the weight's grace period starts anew.
  bool ClaimWeight(const Digest& digest) const;
  absl::StatusOr<WeightUpload> BeginUpload(const Digest& digest, int64_t size) const;

  // Writing a record again makes it the newest. Returns the file. FAILED_PRECONDITION if one of
  // `required` weights is gone.
  absl::StatusOr<FileInfo> WriteRecord(const store::v1::Record& record, int64_t time,
                                       std::span<const Digest> required = {}) const;
  // Returns when it was written. NOT_FOUND if it is gone, or damaged and so set aside.
  absl::StatusOr<int64_t> ReadRecord(const std::filesystem::path& path,
                                     store::v1::Record& record) const;

 private:
  Volume& volume_;
  std::filesystem::path root_;
};

}  // namespace kerf
