#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kerf {

// Errors here name the path.

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Fails unless the file has all those bytes.
absl::StatusOr<std::string> ReadRange(const std::filesystem::path& path, uint64_t offset,
                                      size_t size);

// A file that appears under its name whole and synced, or not at all.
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

 private:
  PendingFile(int fd, std::filesystem::path temporary, std::filesystem::path path)
      : fd_(fd), temporary_(std::move(temporary)), path_(std::move(path)) {}

  int fd_;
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
