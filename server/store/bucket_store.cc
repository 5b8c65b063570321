#include "server/store/bucket_store.h"

#include <ranges>

#include "base/parallel.h"
#include "base/status.h"
#include "server/store/artifacts.h"
#include "server/store/sweep.h"

namespace kerf {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<Digest>> BucketStore::FindMissingWeights(
    std::span<const Digest> digests) const {
  return remote_.FindMissing(kWeights, digests);
}

absl::Status BucketStore::FetchWeights(std::span<const Digest> digests) const {
  KERF_ASSIGN_OR_RETURN(const std::vector<Digest> missing, Store::FindMissingWeights(digests));
  const std::set<Digest> distinct(missing.begin(), missing.end());
  const auto fetch = [this](const Digest& digest) {
    KERF_ASSIGN_OR_RETURN(const Bucket::Object object, remote_.Find(kWeights, digest.hex()));
    KERF_ASSIGN_OR_RETURN(const auto room, Reserve(object.bytes));
    KERF_RETURN_IF_ERROR(
        remote_.Download(object, digest, PathOf(kWeights, digest), volume().scratch()));
    room->Keep();
    return absl::OkStatus();
  };
  return InParallel(std::vector(distinct.begin(), distinct.end()),
                    [&](const Digest& digest) { return UnlessNotFound(fetch(digest)); });
}

absl::StatusOr<Manifest> BucketStore::FetchArtifact(const ArtifactId& id) const {
  KERF_ASSIGN_OR_RETURN(const Bucket::Object listed, remote_.Find(kArtifacts, id.name));
  KERF_ASSIGN_OR_RETURN(const std::string bytes, remote_.ReadWhole(listed));
  const std::optional<Manifest> decoded = Manifest::Decode(id, bytes);
  if (!decoded) return DamagedObject(listed.key);
  const Manifest& manifest = *decoded;
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(volume().scratch()));
  const auto download = [&](size_t i) -> absl::StatusOr<fs::path> {
    const Digest& digest = manifest.parts[i].digest;
    fs::path path = folder->path() / std::to_string(i);
    KERF_ASSIGN_OR_RETURN(const Bucket::Object part, remote_.Find(kParts, digest.hex()));
    KERF_RETURN_IF_ERROR(remote_.Download(part, digest, path, volume().scratch()));
    return path;
  };
  KERF_RETURN_IF_ERROR(InstallArtifact(*this, id, manifest, download));
  return manifest;
}

absl::Status BucketStore::PublishWeight(const Digest& digest, const fs::path& file) const {
  return remote_.Upload(kWeights, digest, file);
}

absl::Status BucketStore::PublishArtifact(const ArtifactId& id, const Manifest& manifest,
                                          const fs::path& folder) const {
  KERF_RETURN_IF_ERROR(
      remote_.WriteReferrer(remote_.Key(kArtifacts, id.name), manifest.Encode(id)));
  return InParallel(std::views::iota(size_t{0}, manifest.parts.size()), [&](size_t i) {
    return remote_.Upload(kParts, manifest.parts[i].digest, folder / std::to_string(i));
  });
}

absl::StatusOr<std::unique_ptr<Claim>> BucketStore::ClaimCompile(const ArtifactId& id,
                                                                 const Cancelled& cancelled) const {
  return remote_.TakeClaim(id.name, cancelled);
}

absl::StatusOr<std::set<std::string>> BucketStore::ArtifactsOf(const Digest& fingerprint) const {
  KERF_ASSIGN_OR_RETURN(std::set<std::string> names, Store::ArtifactsOf(fingerprint));
  KERF_ASSIGN_OR_RETURN(const auto objects,
                        remote_.bucket().List(remote_.Key(kArtifacts, fingerprint.hex())));
  for (const Bucket::Object& object : objects) names.insert(object.name());
  return names;
}

absl::StatusOr<Swept> BucketStore::Sweep(std::chrono::seconds grace,
                                         const std::set<std::string>& needed,
                                         int64_t /*freed_on_disk*/) const {
  return kerf::Sweep(remote_, grace, needed);
}

}  // namespace kerf
