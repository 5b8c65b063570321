#include "server/store/volume.h"

#include <fcntl.h>
#include <sys/file.h>

#include <set>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/environment.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "kerf store 1\n";
// A writer locks its file right after creating it.
constexpr std::chrono::seconds kTimeToLock(2);
constexpr const char* kTenants = "tenants";

int64_t BytesUnder(const fs::path& folder, const std::set<fs::path>& skipped) {
  int64_t total = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (skipped.contains(entry->path())) entry.disable_recursion_pending();
    const uintmax_t size = entry->file_size(error);
    if (!error) total += static_cast<int64_t>(size);
  }
  return total;
}

absl::Status Full(std::string_view whose, std::string_view setting, int64_t taken, int64_t budget,
                  int64_t wanted) {
  return reason::With(
      reason::kNoRoom,
      Error(absl::StatusCode::kResourceExhausted,
            "the store is full: %s has %s of its %s (%s), and needs %s more; free some with 'kerf "
            "delete' or 'kerf gc'",
            whose, FormatBytes(taken), FormatBytes(budget), setting, FormatBytes(wanted)));
}

}  // namespace

Volume::Reservation::~Reservation() {
  const MutexLock lock(volume_.mutex_);
  for (Usage* usage : {&volume_.total_, &volume_.tenants_[tenant_]}) {
    usage->reserved -= bytes_;
    if (kept_) usage->stored += bytes_;
  }
}

std::string Volume::TenantId(const std::string& name) {
  return name.empty() ? "" : Digest::Of(name).hex();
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
  if (const fs::path data = FromEnvironment("XDG_DATA_HOME"); !data.empty()) return data / "kerf";
  if (const fs::path home = FromEnvironment("HOME"); !home.empty())
    return home / ".local/share/kerf";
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

absl::Status Volume::Probe() const {
  const auto failure = [](std::string_view what) {
    if (errno == ENOSPC || errno == EDQUOT) return absl::OkStatus();
    return Error(absl::StatusCode::kFailedPrecondition, "the store cannot %s: %s", what,
                 std::generic_category().message(errno));
  };
  // A cache may have been emptied. A failure shows below, without the path.
  Prepare().IgnoreError();
  std::string file = scratch() / "probe-XXXXXX";
  const FileDescriptor made(mkostemp(file.data(), O_CLOEXEC));
  if (made.get() < 0) return failure("be written");
  const std::string second = file + "-link";
  absl::Status linked =
      link(file.c_str(), second.c_str()) == 0 ? absl::OkStatus() : failure("make hard links");
  unlink(second.c_str());
  unlink(file.c_str());
  return linked;
}

fs::path Volume::FolderOf(const std::string& tenant) const {
  return tenant.empty() ? root_ : root_ / kTenants / tenant;
}

std::vector<std::string> Volume::Tenants() const {
  std::vector<std::string> tenants = {""};
  std::error_code error;
  for (fs::directory_iterator entry(root_ / kTenants, error), end; entry != end;
       entry.increment(error))
    tenants.push_back(entry->path().filename());
  return tenants;
}

void Volume::SetBudget(const std::string& tenant, int64_t bytes) {
  const MutexLock lock(mutex_);
  tenants_[tenant].budget = bytes;
}

Volume::Shortfall Volume::Lack(const std::string& tenant, int64_t bytes) {
  const Usage& own = tenants_[tenant];
  return {bytes - (own.budget - own.taken()), bytes - (budget_ - total_.taken())};
}

Volume::Shortfall Volume::ShortfallOf(const std::string& tenant, int64_t bytes) {
  const MutexLock lock(mutex_);
  return Lack(tenant, bytes);
}

absl::StatusOr<std::unique_ptr<Volume::Reservation>> Volume::Reserve(const std::string& tenant,
                                                                     int64_t bytes) {
  if (measurements_.IsDue() || ShortfallOf(tenant, bytes).any()) Measure();
  const MutexLock lock(mutex_);
  const Shortfall lack = Lack(tenant, bytes);
  Usage& own = tenants_[tenant];
  if (lack.own > 0) return Full("this tenant", "its store_bytes", own.taken(), own.budget, bytes);
  if (lack.total > 0) return Full("it", "limits.store_bytes", total_.taken(), budget_, bytes);
  own.reserved += bytes;
  total_.reserved += bytes;
  return std::make_unique<Reservation>(*this, tenant, bytes);
}

int64_t Volume::Measure() {
  return measurements_.Run([this] { return CountFiles(); });
}

int64_t Volume::CountFiles() {
  std::map<std::string, int64_t> stored;
  for (const std::string& tenant : Tenants())
    stored[tenant] = BytesUnder(FolderOf(tenant), {scratch(), root_ / kTenants});
  const MutexLock lock(mutex_);
  total_.stored = 0;
  for (auto& [tenant, usage] : tenants_) usage.stored = 0;
  for (const auto& [tenant, bytes] : stored) total_.stored += tenants_[tenant].stored = bytes;
  return total_.stored;
}

int64_t Volume::bytes() const {
  const MutexLock lock(mutex_);
  return total_.stored;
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
