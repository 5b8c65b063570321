#include "server/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

absl::Status Failed(std::string_view action, const fs::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", Quote(path.string())));
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return Failed("read", path);
  const absl::Cleanup closer = [fd] { close(fd); };
  std::string bytes;
  std::string chunk(size_t{1} << 16, '\0');
  while (true) {
    const ssize_t size = read(fd, chunk.data(), chunk.size());
    if (size == 0) return bytes;
    if (size > 0) bytes.append(chunk, 0, size);
    if (size < 0 && errno != EINTR) return Failed("read", path);
  }
}

absl::StatusOr<std::string> ReadRange(const fs::path& path, uint64_t offset, size_t size) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return Failed("read", path);
  const absl::Cleanup closer = [fd] { close(fd); };
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(fd, &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (got == 0) return absl::OutOfRangeError(Quote(path.string()) + " ends too early");
    if (got < 0 && errno != EINTR) return Failed("read", path);
    if (got > 0) done += got;
  }
  return bytes;
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::Create(const fs::path& path,
                                                                 const fs::path& scratch) {
  std::random_device random;
  fs::path temporary = (scratch.empty() ? FolderOf(path) : scratch) /
                       absl::StrCat(".kerf-", absl::Hex(random()), absl::Hex(random()));
  const int fd = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (fd < 0) return Failed("write", path);
  return std::unique_ptr<PendingFile>(new PendingFile(fd, std::move(temporary), path));
}

PendingFile::~PendingFile() {
  close(fd_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status PendingFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = write(fd_, bytes.data(), bytes.size());
    if (size < 0 && errno != EINTR) return Failed("write", path_);
    if (size > 0) bytes.remove_prefix(size);
  }
  return absl::OkStatus();
}

absl::Status PendingFile::Commit() {
  if (fsync(fd_) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    return Failed("write", path_);
  }
  temporary_.clear();
  const int folder = open(FolderOf(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return Failed("sync the folder of", path_);
  const absl::Cleanup closer = [folder] { close(folder); };
  return fsync(folder) == 0 ? absl::OkStatus() : Failed("sync the folder of", path_);
}

absl::Status WriteFile(const fs::path& path, std::string_view bytes, const fs::path& scratch) {
  KERF_ASSIGN_OR_RETURN(const auto file, PendingFile::Create(path, scratch));
  KERF_RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::StatusOr<std::unique_ptr<MappedFile>> MappedFile::Open(const fs::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return Failed("read", path);
  const absl::Cleanup closer = [fd] { close(fd); };
  struct stat info{};
  if (fstat(fd, &info) != 0) return Failed("read", path);
  const auto size = static_cast<size_t>(info.st_size);
  void* address = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (address == MAP_FAILED) return Failed("map", path);
  return std::unique_ptr<MappedFile>(new MappedFile(address, size));
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

}  // namespace kerf
