#include "server/store/store.h"

#include <set>

#include "base/parallel.h"
#include "base/status.h"
#include "server/log.h"

namespace kerf {

namespace fs = std::filesystem;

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
  if (remote_ != nullptr) {
    KERF_RETURN_IF_ERROR(Within("weight " + digest_.hex() + " was not stored",
                                remote_->Upload(Store::kWeights, digest_, file_->temporary())));
  }
  KERF_RETURN_IF_ERROR(file_->Commit());
  room_->Keep();
  return absl::OkStatus();
}

Store::Store(Volume& volume, const std::string& tenant, std::optional<Remote> remote,
             MakeRoom make_room)
    : volume_(volume),
      root_(tenant.empty() ? volume.root() : volume.root() / "tenants" / Digest::Of(tenant).hex()),
      remote_(std::move(remote)),
      make_room_(std::move(make_room)) {}

absl::Status Store::Prepare() const {
  KERF_RETURN_IF_ERROR(volume_.Prepare());
  for (const char* kind : {kWeights, kRecords, kArtifacts, kParts, kDamaged})
    KERF_RETURN_IF_ERROR(MakeFolders(Folder(kind)));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Volume::Reservation>> Store::Reserve(int64_t bytes) const {
  KERF_RETURN_IF_ERROR(Prepare());
  auto room = volume_.Reserve(bytes);
  if (room.ok() || !make_room_) return room;
  make_room_(bytes);
  return volume_.Reserve(bytes);
}

absl::Status Store::SetAside(const fs::path& path) const {
  const std::string name = path.parent_path().filename() += "-" + path.filename().string();
  std::error_code error;
  fs::rename(path, Folder(kDamaged) / name, error);
  Log("damaged_file", {{"path", path.string()}, {"set_aside", error ? error.message() : "yes"}});
  return absl::NotFoundError(name + " was damaged");
}

absl::StatusOr<int64_t> Store::VerifyWeight(const Digest& digest) const {
  KERF_ASSIGN_OR_RETURN(const HashedFile file, HashFile(PathOf(kWeights, digest)));
  if (file.digest == digest) return file.bytes;
  return SetAside(PathOf(kWeights, digest));
}

bool Store::HasWeight(const Digest& digest) const {
  std::error_code error;
  return fs::exists(PathOf(kWeights, digest), error);
}

absl::StatusOr<std::vector<Digest>> Store::FindMissingWeights(
    std::span<const Digest> digests) const {
  if (remote_) return remote_->FindMissing(kWeights, digests);
  std::vector<Digest> missing;
  for (const Digest& digest : digests) {
    if (!Touch(PathOf(kWeights, digest))) missing.push_back(digest);
  }
  return missing;
}

absl::Status Store::FetchWeights(std::span<const Digest> digests) const {
  if (!remote_) return absl::OkStatus();
  std::set<Digest> lacking;
  for (const Digest& digest : digests) {
    if (!Touch(PathOf(kWeights, digest))) lacking.insert(digest);
  }
  const auto fetch = [this](const Digest& digest) {
    KERF_ASSIGN_OR_RETURN(const Bucket::Object object,
                          remote_->bucket().Stat(remote_->Key(kWeights, digest.hex())));
    KERF_ASSIGN_OR_RETURN(const auto room, Reserve(object.bytes));
    KERF_RETURN_IF_ERROR(remote_->Download(kWeights, digest, object.bytes, PathOf(kWeights, digest),
                                           volume_.scratch()));
    room->Keep();
    return absl::OkStatus();
  };
  return InParallel(std::vector(lacking.begin(), lacking.end()),
                    [&](const Digest& digest) { return UnlessNotFound(fetch(digest)); });
}

absl::StatusOr<WeightUpload> Store::BeginUpload(const Digest& digest, int64_t size) const {
  KERF_ASSIGN_OR_RETURN(auto room, Reserve(size));
  KERF_ASSIGN_OR_RETURN(auto file,
                        PendingFile::Create(PathOf(kWeights, digest), volume_.scratch()));
  return WeightUpload(std::move(room), std::move(file), digest, size, remote());
}

absl::StatusOr<FileInfo> Store::WriteRecord(const SealedRecord& record,
                                            std::span<const Digest> required) const {
  const fs::path path = PathOf(kRecords, record.name);
  KERF_ASSIGN_OR_RETURN(const auto room,
                        Reserve(FileInfo::Of(path).ok() ? 0 : std::ssize(record.bytes)));
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, volume_.Lock(/*alone=*/false));
  for (const Digest& weight : required) {
    if (!HasWeight(weight)) return LacksWeight(weight);
  }
  KERF_RETURN_IF_ERROR(WriteFile(path, record.bytes, volume_.scratch()));
  room->Keep();
  return FileInfo::Of(path);
}

absl::StatusOr<int64_t> Store::ReadRecord(const fs::path& path, store::v1::Record& record) const {
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  if (const std::optional<int64_t> time = UnsealRecord(bytes, record)) return *time;
  return SetAside(path);
}

absl::Status LacksWeight(const Digest& digest) {
  return Error(absl::StatusCode::kFailedPrecondition, "the store lacks weight %s; upload it again",
               digest.hex());
}

}  // namespace kerf
