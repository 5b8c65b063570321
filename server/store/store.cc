#include "server/store/store.h"

#include "base/reason.h"
#include "base/status.h"
#include "server/common/log.h"

namespace kerf {

namespace fs = std::filesystem;

namespace {

// What follows the digest in its files' names.
std::set<std::string> EndingsIn(const fs::path& folder) {
  std::set<std::string> endings;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() >= Digest::kHexSize) endings.insert(name.substr(Digest::kHexSize));
  }
  return endings;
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
  KERF_RETURN_IF_ERROR(Within("weight " + digest_.hex() + " was not stored",
                              store_->PublishWeight(digest_, file_->temporary())));
  KERF_RETURN_IF_ERROR(file_->Commit());
  room_->Keep();
  return absl::OkStatus();
}

Store::Store(Volume& volume, std::string tenant, MakeRoom make_room)
    : volume_(volume),
      tenant_(std::move(tenant)),
      root_(volume.FolderOf(tenant_)),
      make_room_(std::move(make_room)) {}

absl::Status Store::Prepare() const {
  KERF_RETURN_IF_ERROR(volume_.Prepare());
  for (const char* kind : {kWeights, kRecords, kRevisions, kArtifacts, kParts, kDamaged})
    KERF_RETURN_IF_ERROR(MakeFolders(Folder(kind)));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Volume::Reservation>> Store::Reserve(int64_t bytes) const {
  KERF_RETURN_IF_ERROR(Prepare());
  auto room = volume_.Reserve(tenant_, bytes);
  if (room.ok() || !make_room_) return room;
  make_room_(bytes);
  return volume_.Reserve(tenant_, bytes);
}

absl::Status Store::SetAside(const fs::path& path) const {
  const std::string name = path.parent_path().filename() += "-" + path.filename().string();
  // A record's grace starts now, or the collection that finds it would also take its weights.
  if (name.starts_with(kRecords)) Touch(path).IgnoreError();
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

absl::StatusOr<WeightUpload> Store::BeginUpload(const Digest& digest, int64_t size) const {
  KERF_ASSIGN_OR_RETURN(auto room, Reserve(size));
  KERF_ASSIGN_OR_RETURN(auto file,
                        PendingFile::Create(PathOf(kWeights, digest), volume_.scratch()));
  return WeightUpload(std::move(room), std::move(file), digest, size, *this);
}

absl::StatusOr<FileInfo> Store::WriteRecord(const SealedRecord& record,
                                            std::span<const Digest> required) const {
  const fs::path path = PathOf(kRecords, record.name);
  KERF_ASSIGN_OR_RETURN(const auto room,
                        Reserve(FileInfo::Of(path).ok() ? 0 : std::ssize(record.bytes)));
  KERF_ASSIGN_OR_RETURN(const FileDescriptor lock, volume_.Lock(/*alone=*/false));
  for (const Digest& weight : required) {
    const absl::Status found = FileInfo::Of(PathOf(kWeights, weight)).status();
    KERF_RETURN_IF_ERROR(absl::IsNotFound(found) ? MissingWeight(weight) : found);
  }
  KERF_RETURN_IF_ERROR(WriteFile(path, record.bytes, volume_.scratch()));
  room->Keep();
  return FileInfo::Of(path);
}

absl::StatusOr<int64_t> Store::ReadRecord(const fs::path& path, store::v1::Record& record,
                                          RevisionStamp* stamp) const {
  KERF_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  if (const std::optional<int64_t> time = UnsealRecord(bytes, record, stamp)) return *time;
  return SetAside(path);
}

absl::StatusOr<std::vector<Digest>> Store::FindMissingWeights(
    std::span<const Digest> digests) const {
  std::vector<Digest> missing;
  for (const Digest& digest : digests) {
    const absl::Status touched = Touch(PathOf(kWeights, digest));
    KERF_RETURN_IF_ERROR(UnlessNotFound(touched));
    if (!touched.ok()) missing.push_back(digest);
  }
  return missing;
}

absl::Status Store::FetchWeights(std::span<const Digest> /*digests*/) const {
  return absl::OkStatus();
}

absl::StatusOr<Manifest> Store::FetchArtifact(const ArtifactId& id) const {
  return absl::NotFoundError(id.name);
}

absl::Status Store::PublishWeight(const Digest& /*digest*/, const fs::path& /*file*/) const {
  return absl::OkStatus();
}

absl::Status Store::PublishArtifact(const ArtifactId& /*id*/, const Manifest& /*manifest*/,
                                    const fs::path& /*folder*/) const {
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Claim>> Store::ClaimCompile(const ArtifactId& /*id*/,
                                                           const Cancelled& /*cancelled*/) const {
  return nullptr;
}

absl::StatusOr<std::set<std::string>> Store::ArtifactsOf(const Digest& fingerprint) const {
  const MutexLock lock(mutex_);
  if (artifact_listings_.IsDue())
    artifact_endings_ = artifact_listings_.Run([this] { return EndingsIn(Folder(kArtifacts)); });
  std::set<std::string> names;
  for (const std::string& ending : artifact_endings_) {
    const std::string name = fingerprint.hex() + ending;
    if (FileInfo::Of(Folder(kArtifacts) / name).ok()) names.insert(name);
  }
  return names;
}

absl::StatusOr<Swept> Store::Sweep(std::chrono::seconds /*grace*/,
                                   const std::set<std::string>& /*needed*/,
                                   int64_t freed_on_disk) const {
  return Swept{freed_on_disk, volume_.bytes()};
}

absl::Status MissingWeight(std::string_view message) {
  return reason::With(reason::kMissingWeight, absl::FailedPreconditionError(message));
}

absl::Status MissingWeight(const Digest& digest) {
  return MissingWeight("the store lacks weight " + digest.hex() + "; upload it again");
}

bool IsMissingWeight(const absl::Status& status) {
  return reason::Of(status) == reason::kMissingWeight;
}

}  // namespace kerf
