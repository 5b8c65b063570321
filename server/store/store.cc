#include "server/store/store.h"

#include "core/base/status.h"
#include "kerf/store/v1/record.pb.h"
#include "server/log.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

std::string ChecksumOf(const store::v1::RecordFile& file) {
  return Hasher().Field(file.record()).Field(std::to_string(file.registered_at())).Finish().hex();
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
  KERF_RETURN_IF_ERROR(file_->Commit());
  room_->Keep();
  return absl::OkStatus();
}

Store::Store(Volume& volume, const std::string& tenant)
    : volume_(volume),
      root_(tenant.empty() ? volume.root() : volume.root() / "tenants" / Digest::Of(tenant).hex()) {
}

absl::Status Store::Prepare() const {
  KERF_RETURN_IF_ERROR(volume_.Prepare());
  for (const char* kind : {kWeights, kRecords, kArtifacts, kParts, kDamaged})
    KERF_RETURN_IF_ERROR(MakeFolders(Folder(kind)));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Store::Verify(const char* kind, const Digest& digest) const {
  KERF_ASSIGN_OR_RETURN(const HashedFile file, HashFile(PathOf(kind, digest)));
  if (file.digest == digest) return file.bytes;
  SetAside(PathOf(kind, digest));
  return Error(absl::StatusCode::kNotFound, "%s/%s was damaged", kind, digest.hex());
}

void Store::SetAside(const fs::path& path) const {
  std::error_code error;
  fs::rename(path,
             Folder(kDamaged) / (path.parent_path().filename() += "-" + path.filename().string()),
             error);
  Log("damaged_file", {{"path", path.string()}, {"set_aside", error ? error.message() : "yes"}});
}

bool Store::HasWeight(const Digest& digest) const {
  std::error_code error;
  return fs::exists(PathOf(kWeights, digest), error);
}

bool Store::ClaimWeight(const Digest& digest) const { return Touch(PathOf(kWeights, digest)); }

absl::StatusOr<WeightUpload> Store::BeginUpload(const Digest& digest, int64_t size) const {
  KERF_RETURN_IF_ERROR(Prepare());
  KERF_ASSIGN_OR_RETURN(auto room, volume_.Reserve(size));
  KERF_ASSIGN_OR_RETURN(auto file,
                        PendingFile::Create(PathOf(kWeights, digest), volume_.scratch()));
  return WeightUpload(std::move(room), std::move(file), digest, size);
}

absl::StatusOr<FileInfo> Store::WriteRecord(const store::v1::Record& record, int64_t time,
                                            std::span<const Digest> required) const {
  KERF_RETURN_IF_ERROR(Prepare());
  store::v1::RecordFile file;
  file.set_record(record.SerializeAsString());
  file.set_registered_at(time);
  file.set_sha256(ChecksumOf(file));
  const fs::path path = PathOf(kRecords, Digest::Of(file.record()));
  const std::string bytes = file.SerializeAsString();
  KERF_ASSIGN_OR_RETURN(const auto room,
                        volume_.Reserve(FileInfo::Of(path).ok() ? 0 : std::ssize(bytes)));
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, volume_.Lock(/*alone=*/false));
  for (const Digest& weight : required) {
    if (!HasWeight(weight))
      return Error(absl::StatusCode::kFailedPrecondition,
                   "the store lacks weight %s; upload it again", weight.hex());
  }
  KERF_RETURN_IF_ERROR(WriteFile(path, bytes, volume_.scratch()));
  room->Keep();
  return FileInfo::Of(path);
}

absl::StatusOr<int64_t> Store::ReadRecord(const fs::path& path, store::v1::Record& record) const {
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  store::v1::RecordFile file;
  if (file.ParseFromString(bytes) && ChecksumOf(file) == file.sha256() &&
      record.ParseFromString(file.record())) {
    return file.registered_at();
  }
  SetAside(path);
  return absl::NotFoundError("the record was damaged");
}

}  // namespace kerf
