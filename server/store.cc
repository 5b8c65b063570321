#include "server/store.h"

#include <algorithm>
#include <cstdlib>

#include "absl/time/clock.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "kerf/store/v1/record.pb.h"
#include "server/log.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "kerf store 1\n";

absl::Status Failed(std::string_view action, const fs::path& path, const std::error_code& error) {
  return Error(absl::StatusCode::kFailedPrecondition, "cannot %s %s: %s; choose another --store",
               action, Quote(path.string()), error.message());
}

}  // namespace

absl::Status WeightUpload::Append(std::string_view bytes) {
  if (bytes.size() > missing_) return Invalid("weight %s is longer than its size", digest_.hex());
  missing_ -= bytes.size();
  hasher_.Append(bytes);
  return file_->Append(bytes);
}

absl::Status WeightUpload::Commit() {
  if (missing_ > 0) return Invalid("weight %s ends %d bytes early", digest_.hex(), missing_);
  if (const Digest actual = hasher_.Finish(); actual != digest_) {
    return Invalid("the bytes sent as weight %s have the digest %s", digest_.hex(), actual.hex());
  }
  return file_->Commit();
}

absl::StatusOr<Store> Store::Open(fs::path root) {
  const absl::StatusOr<std::string> format = ReadFile(root / "FORMAT");
  if (!format.ok() && !absl::IsNotFound(format.status())) return format.status();
  if (format.ok() && *format != kFormat) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the store %s has the format %s, which this kerf cannot read; upgrade kerf, or "
                 "choose another --store",
                 Quote(root.string()), Quote(*format));
  }
  return Store(std::move(root));
}

absl::StatusOr<fs::path> Store::DefaultRoot() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing here changes the environment.
  const char* data = std::getenv("XDG_DATA_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (data != nullptr && *data != '\0') return fs::path(data) / "kerf";
  if (home != nullptr && *home != '\0') return fs::path(home) / ".local/share/kerf";
  return absl::FailedPreconditionError("there is no place for the store; set XDG_DATA_HOME");
}

absl::Status Store::Prepare() const {
  std::error_code error;
  if (fs::exists(root_ / "FORMAT", error)) return absl::OkStatus();
  for (const char* folder : {"weights", "records", "scratch", "damaged"}) {
    fs::create_directories(root_ / folder, error);
    if (error) return Failed("create", root_ / folder, error);
  }
  return WriteFile(root_ / "FORMAT", kFormat, root_ / "scratch");
}

bool Store::HasWeight(const Digest& digest) const {
  std::error_code error;
  return fs::exists(root_ / "weights" / digest.hex(), error);
}

absl::StatusOr<WeightUpload> Store::BeginUpload(const Digest& digest, uint64_t size) const {
  if (size > uint64_t{64} << 30) {
    return Invalid("weight %s has %d bytes; the limit is %d", digest.hex(), size, uint64_t{64} << 30);
  }
  KERF_RETURN_IF_ERROR(Prepare());
  KERF_ASSIGN_OR_RETURN(auto file,
                        PendingFile::Create(root_ / "weights" / digest.hex(), root_ / "scratch"));
  return WeightUpload(std::move(file), digest, size);
}

absl::StatusOr<std::unique_ptr<MappedFile>> Store::MapWeight(const Digest& digest) const {
  const fs::path path = root_ / "weights" / digest.hex();
  KERF_ASSIGN_OR_RETURN(auto file, MappedFile::Open(path));
  if (Digest::Of(file->bytes()) == digest) return file;
  SetAside(path);
  return Error(absl::StatusCode::kNotFound, "weight %s was damaged", digest.hex());
}

absl::Status Store::WriteRecord(const std::string& record) const {
  KERF_RETURN_IF_ERROR(Prepare());
  store::v1::RecordFile file;
  file.set_record(record);
  file.set_registered_at(absl::GetCurrentTimeNanos());
  return WriteFile(root_ / "records" / Digest::Of(record).hex(), file.SerializeAsString(),
                   root_ / "scratch");
}

absl::StatusOr<std::vector<std::string>> Store::ReadRecords() const {
  std::vector<store::v1::RecordFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(root_ / "records", error), end; entry != end;
       entry.increment(error)) {
    KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(entry->path()));
    store::v1::RecordFile file;
    if (file.ParseFromString(bytes) &&
        Digest::Of(file.record()).hex() == entry->path().filename()) {
      files.push_back(std::move(file));
    } else {
      SetAside(entry->path());
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return Failed("list", root_ / "records", error);
  }
  std::ranges::sort(files, {}, &store::v1::RecordFile::registered_at);
  std::vector<std::string> records;
  records.reserve(files.size());
  for (store::v1::RecordFile& file : files) records.push_back(std::move(*file.mutable_record()));
  return records;
}

void Store::SetAside(const fs::path& path) const {
  std::error_code error;
  fs::rename(path, root_ / "damaged" / path.filename(), error);
  Log("damaged_file", {{"path", path.string()}, {"set_aside", error ? error.message() : "yes"}});
}

}  // namespace kerf
