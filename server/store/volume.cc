#include "server/store/volume.h"

#include <fcntl.h>
#include <sys/file.h>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "kerf store 1\n";
// How long other processes' writes may go unnoticed.
constexpr std::chrono::seconds kMeasureInterval(5);
// A writer locks its file right after creating it.
constexpr std::chrono::seconds kTimeToLock(2);

}  // namespace

Volume::Reservation::~Reservation() {
  const MutexLock lock(volume_.mutex_);
  volume_.reserved_ -= bytes_;
  if (kept_) volume_.stored_ += bytes_;
}

absl::StatusOr<std::unique_ptr<Volume>> Volume::Open(fs::path root, int64_t budget,
                                                     const std::string& bucket) {
  const absl::StatusOr<std::string> format = ReadFile(root / "FORMAT");
  if (!format.ok() && !absl::IsNotFound(format.status())) return format.status();
  if (format.ok() && !format->starts_with(kFormat)) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the store %s has the format %s, which this kerf cannot read; upgrade kerf, or "
                 "choose another --store",
                 Quote(root.string()), Quote(*format));
  }
  // A cache drops what its bucket lacks, so it cannot stand in for a store, or a store for it.
  std::string wanted(kFormat);
  if (!bucket.empty()) wanted += "a cache of " + bucket + "\n";
  if (format.ok() && *format != wanted) {
    const std::string_view role =
        absl::StripSuffix(std::string_view(*format).substr(kFormat.size()), "\n");
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the store %s is %s; give the same --remote-store as before, or another --store",
                 Quote(root.string()), role.empty() ? "no bucket's cache" : Printable(role));
  }
  return std::unique_ptr<Volume>(new Volume(std::move(root), budget, std::move(wanted)));
}

absl::StatusOr<fs::path> Volume::DefaultRoot() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing here changes the environment.
  const char* data = std::getenv("XDG_DATA_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (data != nullptr && *data != '\0') return fs::path(data) / "kerf";
  if (home != nullptr && *home != '\0') return fs::path(home) / ".local/share/kerf";
  return absl::FailedPreconditionError("there is no place for the store; set XDG_DATA_HOME");
}

absl::Status Volume::Prepare() const {
  if (const absl::Status made = MakeFolders(scratch()); !made.ok()) {
    return Error(absl::StatusCode::kFailedPrecondition, "%s; choose another --store",
                 made.message());
  }
  return exists() ? absl::OkStatus() : WriteFile(root_ / "FORMAT", format_, scratch());
}

bool Volume::exists() const { return FileInfo::Of(root_ / "FORMAT").ok(); }

absl::StatusOr<std::unique_ptr<Volume::Reservation>> Volume::Reserve(int64_t bytes) {
  bool trusted = false;
  {
    const MutexLock lock(mutex_);
    trusted = measured_at_ && std::chrono::steady_clock::now() - *measured_at_ < kMeasureInterval &&
              bytes <= budget_ - stored_ - reserved_;
  }
  if (!trusted) Measure();
  const MutexLock lock(mutex_);
  if (bytes > budget_ - stored_ - reserved_) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "the store is full: it has %s of its %s (limits.store_bytes), and needs %s more; "
                 "free some with 'kerf delete' or 'kerf gc'",
                 FormatBytes(stored_ + reserved_), FormatBytes(budget_), FormatBytes(bytes));
  }
  reserved_ += bytes;
  return std::make_unique<Reservation>(*this, bytes);
}

int64_t Volume::Measure() {
  int64_t total = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(root_, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path() == scratch()) entry.disable_recursion_pending();
    const uintmax_t size = entry->file_size(error);
    if (!error) total += static_cast<int64_t>(size);
  }
  const MutexLock lock(mutex_);
  measured_at_ = std::chrono::steady_clock::now();
  return stored_ = total;
}

int64_t Volume::bytes() const {
  const MutexLock lock(mutex_);
  return stored_;
}

absl::StatusOr<FileDescriptor> Volume::Lock(bool alone) const {
  KERF_RETURN_IF_ERROR(Prepare());
  FileDescriptor folder(open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(folder.get(), alone ? LOCK_EX : LOCK_SH) != 0)
    return absl::ErrnoToStatus(errno, "cannot lock the store");
  return folder;
}

void Volume::CleanScratch() const {
  for (const FileInfo& entry : ListFolder(scratch())) {
    const FileDescriptor file(open(entry.path.c_str(), O_RDONLY | O_CLOEXEC));
    std::error_code error;
    if (entry.age() > kTimeToLock && flock(file.get(), LOCK_EX | LOCK_NB) == 0)
      fs::remove_all(entry.path, error);
  }
}

}  // namespace kerf
