#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/digest.h"
#include "base/file_descriptor.h"

namespace kerf {

// Errors here name the path.

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Fails unless the file has all those bytes.
absl::StatusOr<std::string> ReadRange(const std::filesystem::path& path, uint64_t offset,
                                      size_t size);

struct HashedFile {
  Digest digest;
  int64_t bytes;
};
absl::StatusOr<HashedFile> HashFile(const std::filesystem::path& path);

absl::StatusOr<uint32_t> Crc32cOfFile(const std::filesystem::path& path);

struct FileInfo {
  static absl::StatusOr<FileInfo> Of(const std::filesystem::path& path);

  std::string name() const { return path.filename(); }
  std::chrono::nanoseconds age() const { return std::chrono::system_clock::now() - modified; }

  std::filesystem::path path;
  int64_t bytes = 0;
  std::chrono::system_clock::time_point modified;

  bool operator==(const FileInfo&) const = default;
};
// Empty if the folder is not there. Throws if it, or the details of a file in it, cannot be read.
std::vector<FileInfo> ListFolder(const std::filesystem::path& folder);

// Sets the file's time to now, where that is allowed. NOT_FOUND means that it is not there.
absl::Status Touch(const std::filesystem::path& path);
// Succeeds if the file is not there.
absl::Status RemoveFile(const std::filesystem::path& path);

// For a call to which a missing file or object is no failure.
inline absl::Status UnlessNotFound(const absl::Status& status) {
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

// A file of the tree that has this program one folder down.
std::filesystem::path BundledFile(const char* name);

// Each new folder is synced into its parent.
absl::Status MakeFolders(const std::filesystem::path& folder);
// A file or a folder.
absl::Status Sync(const std::filesystem::path& path);

// A new folder that is locked while this lives, and then removed with its contents.
class ScratchFolder {
 public:
  static absl::StatusOr<std::unique_ptr<ScratchFolder>> Create(const std::filesystem::path& parent);
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit ScratchFolder(std::filesystem::path path);

  std::filesystem::path path_;
  FileDescriptor lock_;
};

// A file that appears under its name whole and synced, or not at all. It is locked until then.
class PendingFile {
 public:
  // The file is written in `scratch`, which must be on the same file system, or else beside `path`.
  static absl::StatusOr<std::unique_ptr<PendingFile>> Create(
      const std::filesystem::path& path, const std::filesystem::path& scratch = {});
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

  // Where its bytes are until then.
  const std::filesystem::path& temporary() const { return temporary_; }

 private:
  PendingFile(FileDescriptor fd, std::filesystem::path temporary, std::filesystem::path path)
      : fd_(std::move(fd)), temporary_(std::move(temporary)), path_(std::move(path)) {}

  FileDescriptor fd_;
  std::filesystem::path temporary_;
  std::filesystem::path path_;
};

absl::Status WriteFile(const std::filesystem::path& path, std::string_view bytes,
                       const std::filesystem::path& scratch = {});

// A file's bytes, mapped read-only.
class MappedFile {
 public:
  static absl::StatusOr<std::unique_ptr<MappedFile>> Open(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  MappedFile(void* address, size_t size) : address_(address), size_(size) {}

  void* address_;
  size_t size_;
};

}  // namespace kerf
