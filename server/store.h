#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/digest.h"
#include "server/files.h"

namespace kerf {

// A weight on its way into the store. Leaves nothing behind unless it is committed.
class WeightUpload {
 public:
  WeightUpload(std::unique_ptr<PendingFile> file, Digest digest, uint64_t size)
      : file_(std::move(file)), digest_(std::move(digest)), missing_(size) {}

  absl::Status Append(std::string_view bytes);
  // Fails unless the bytes have the promised size and digest.
  absl::Status Commit();

 private:
  std::unique_ptr<PendingFile> file_;
  Digest digest_;
  uint64_t missing_;
  Hasher hasher_;
};

// Weights and records on disk. Every file is named after the digest of what it holds, and is
// checked against it when read:
//
//   FORMAT             "kerf store 1"
//   weights/<sha256>   a weight's packed elements
//   records/<sha256>   a kerf.store.v1.RecordFile
//   scratch/           files being written
//   damaged/           files that failed their check
//
// Writes are atomic and synced. Safe for concurrent threads and processes.
class Store {
 public:
  // Writes nothing. Fails if the folder holds a store of another format.
  static absl::StatusOr<Store> Open(std::filesystem::path root);
  // $XDG_DATA_HOME/kerf, or its default.
  static absl::StatusOr<std::filesystem::path> DefaultRoot();

  // Creates the folders, if they are not there. Each write does this too.
  absl::Status Prepare() const;

  bool HasWeight(const Digest& digest) const;
  absl::StatusOr<WeightUpload> BeginUpload(const Digest& digest, uint64_t size) const;
  // NOT_FOUND if the weight is missing or damaged.
  absl::StatusOr<std::unique_ptr<MappedFile>> MapWeight(const Digest& digest) const;

  // Writing a record again makes it the newest.
  absl::Status WriteRecord(const std::string& record) const;
  // The intact records, oldest first.
  absl::StatusOr<std::vector<std::string>> ReadRecords() const;

 private:
  explicit Store(std::filesystem::path root) : root_(std::move(root)) {}

  void SetAside(const std::filesystem::path& path) const;

  std::filesystem::path root_;
};

}  // namespace kerf
