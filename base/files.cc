#include "base/files.h"

#include <fcntl.h>
#include <nmmintrin.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <random>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

absl::Status Failed(std::string_view action, const fs::path& path) {
  const int error = errno;
  const std::string what = absl::StrCat("cannot ", action, " ", Quote(path.string()));
  // Abseil would call a device that has gone NOT_FOUND too.
  if (error != ENOENT && absl::ErrnoToStatusCode(error) == absl::StatusCode::kNotFound)
    return absl::UnavailableError(what + ": " + std::generic_category().message(error));
  return absl::ErrnoToStatus(error, what);
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::path UniquePathIn(const fs::path& folder) {
  std::random_device random;
  return folder / absl::StrCat(".kerf-", absl::Hex(random()), absl::Hex(random()));
}

// Gives `consume` the file piece by piece.
absl::Status ReadPieces(const fs::path& path,
                        const std::function<void(std::string_view)>& consume) {
  const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fd.get() < 0) return Failed("read", path);
  std::string piece(size_t{1} << 16, '\0');
  while (true) {
    const ssize_t size = read(fd.get(), piece.data(), piece.size());
    if (size == 0) return absl::OkStatus();
    if (size > 0) consume(std::string_view(piece).substr(0, size));
    if (size < 0 && errno != EINTR) return Failed("read", path);
  }
}

uint64_t WordAt(std::string_view bytes, size_t at) {
  uint64_t word = 0;
  std::memcpy(&word, &bytes[at], sizeof(word));
  return word;
}

// The prebuilt Abseil does without the instruction, and is several times slower.
[[gnu::target("sse4.2")]] uint32_t ExtendCrc32c(uint32_t crc, std::string_view bytes) {
  // The instruction takes three cycles, and a new one can start in each.
  const size_t third = bytes.size() / 3 / sizeof(uint64_t) * sizeof(uint64_t);
  uint64_t first = ~crc;
  uint64_t second = UINT32_MAX;
  uint64_t last = UINT32_MAX;
  for (size_t at = 0; at < third; at += sizeof(uint64_t)) {
    first = _mm_crc32_u64(first, WordAt(bytes, at));
    second = _mm_crc32_u64(second, WordAt(bytes, third + at));
    last = _mm_crc32_u64(last, WordAt(bytes, (2 * third) + at));
  }
  for (const char byte : bytes.substr(3 * third)) last = _mm_crc32_u8(last, byte);
  const auto finish = [](uint64_t state) { return absl::crc32c_t(~static_cast<uint32_t>(state)); };
  const absl::crc32c_t two = absl::ConcatCrc32c(finish(first), finish(second), third);
  return static_cast<uint32_t>(absl::ConcatCrc32c(two, finish(last), bytes.size() - (2 * third)));
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  std::string bytes;
  KERF_RETURN_IF_ERROR(ReadPieces(path, [&](std::string_view piece) { bytes += piece; }));
  return bytes;
}

absl::StatusOr<HashedFile> HashFile(const fs::path& path) {
  Hasher hasher;
  int64_t bytes = 0;
  KERF_RETURN_IF_ERROR(ReadPieces(path, [&](std::string_view piece) {
    hasher.Append(piece);
    bytes += std::ssize(piece);
  }));
  return HashedFile{hasher.Finish(), bytes};
}

absl::StatusOr<uint32_t> Crc32cOfFile(const fs::path& path) {
  uint32_t crc = 0;
  KERF_RETURN_IF_ERROR(
      ReadPieces(path, [&](std::string_view piece) { crc = ExtendCrc32c(crc, piece); }));
  return crc;
}

absl::StatusOr<FileInfo> FileInfo::Of(const fs::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return Failed("read", path);
  const auto modified =
      std::chrono::seconds(info.st_mtim.tv_sec) + std::chrono::nanoseconds(info.st_mtim.tv_nsec);
  return FileInfo{path, info.st_size, std::chrono::system_clock::time_point(modified)};
}

std::vector<FileInfo> ListFolder(const fs::path& folder) {
  std::vector<FileInfo> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (absl::StatusOr<FileInfo> file = FileInfo::Of(entry->path()); file.ok()) {
      files.push_back(*std::move(file));
    } else if (!absl::IsNotFound(file.status())) {
      throw std::runtime_error(std::string(file.status().message()));
    }
  }
  // To take a folder that cannot be read for an empty one would make all files look unneeded.
  if (error && error != std::errc::no_such_file_or_directory)
    throw fs::filesystem_error("cannot list", folder, error);
  return files;
}

absl::Status Touch(const fs::path& path) {
  return utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0 ? absl::OkStatus()
                                                            : FileInfo::Of(path).status();
}

absl::Status RemoveFile(const fs::path& path) {
  return unlink(path.c_str()) == 0 || errno == ENOENT ? absl::OkStatus() : Failed("remove", path);
}

fs::path BundledFile(const char* name) {
  std::error_code error;  // Loading the file will fail, and name it.
  return fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / name;
}

absl::Status MakeFolders(const fs::path& folder) {
  if (access(folder.c_str(), F_OK) == 0) return absl::OkStatus();
  if (FolderOf(folder) != folder) KERF_RETURN_IF_ERROR(MakeFolders(FolderOf(folder)));
  if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) return Failed("create", folder);
  return Sync(FolderOf(folder));
}

absl::Status Sync(const fs::path& path) {
  const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return fd.get() >= 0 && fsync(fd.get()) == 0 ? absl::OkStatus() : Failed("sync", path);
}

absl::StatusOr<std::unique_ptr<ScratchFolder>> ScratchFolder::Create(const fs::path& parent) {
  fs::path path = UniquePathIn(parent);
  if (mkdir(path.c_str(), 0777) != 0) return Failed("create", path);
  return std::unique_ptr<ScratchFolder>(new ScratchFolder(std::move(path)));
}

ScratchFolder::ScratchFolder(fs::path path)
    : path_(std::move(path)), lock_(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  flock(lock_.get(), LOCK_EX);
}

ScratchFolder::~ScratchFolder() {
  std::error_code error;
  fs::remove_all(path_, error);
}

absl::StatusOr<std::string> ReadRange(const fs::path& path, uint64_t offset, size_t size) {
  const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fd.get() < 0) return Failed("read", path);
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t got =
        pread(fd.get(), &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (got == 0) return absl::OutOfRangeError(Quote(path.string()) + " ends too early");
    if (got < 0 && errno != EINTR) return Failed("read", path);
    if (got > 0) done += got;
  }
  return bytes;
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::Create(const fs::path& path,
                                                                 const fs::path& scratch) {
  fs::path temporary = UniquePathIn(scratch.empty() ? FolderOf(path) : scratch);
  FileDescriptor fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (fd.get() < 0) return Failed("write", path);
  flock(fd.get(), LOCK_EX);
  return std::unique_ptr<PendingFile>(new PendingFile(std::move(fd), std::move(temporary), path));
}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status PendingFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = write(fd_.get(), bytes.data(), bytes.size());
    if (size < 0 && errno != EINTR) return Failed("write", path_);
    if (size > 0) bytes.remove_prefix(size);
  }
  return absl::OkStatus();
}

absl::Status PendingFile::Commit() {
  if (fsync(fd_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    return Failed("write", path_);
  }
  temporary_.clear();
  return Sync(FolderOf(path_));
}

absl::Status WriteFile(const fs::path& path, std::string_view bytes, const fs::path& scratch) {
  KERF_ASSIGN_OR_RETURN(const auto file, PendingFile::Create(path, scratch));
  KERF_RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::StatusOr<std::unique_ptr<MappedFile>> MappedFile::Open(const fs::path& path) {
  const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fd.get() < 0) return Failed("read", path);
  struct stat info{};
  if (fstat(fd.get(), &info) != 0) return Failed("read", path);
  const auto size = static_cast<size_t>(info.st_size);
  void* address = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (address == MAP_FAILED) return Failed("map", path);
  return std::unique_ptr<MappedFile>(new MappedFile(address, size));
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) munmap(address_, size_);
}

}  // namespace kerf
