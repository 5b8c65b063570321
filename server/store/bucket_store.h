#pragma once

#include "server/store/remote.h"
#include "server/store/store.h"

namespace kerf {

// A store whose disk is a cache of a bucket that replicas share.
class BucketStore final : public Store {
 public:
  BucketStore(Volume& volume, std::string tenant, Remote remote, MakeRoom make_room = nullptr)
      : Store(volume, std::move(tenant), std::move(make_room)), remote_(std::move(remote)) {}

  const Remote& remote() const { return remote_; }

  bool is_cache() const override { return true; }
  absl::StatusOr<std::vector<Digest>> FindMissingWeights(
      std::span<const Digest> digests) const override;
  absl::Status FetchWeights(std::span<const Digest> digests) const override;
  absl::StatusOr<Manifest> FetchArtifact(const ArtifactId& id) const override;
  absl::Status PublishWeight(const Digest& digest,
                             const std::filesystem::path& file) const override;
  absl::Status PublishArtifact(const ArtifactId& id, const Manifest& manifest,
                               const std::filesystem::path& folder) const override;
  absl::StatusOr<std::unique_ptr<Claim>> ClaimCompile(const ArtifactId& id,
                                                      const Cancelled& cancelled) const override;
  absl::StatusOr<std::set<std::string>> ArtifactsOf(const Digest& fingerprint) const override;
  absl::StatusOr<Swept> Sweep(std::chrono::seconds grace, const std::set<std::string>& needed,
                              int64_t freed_on_disk) const override;

 private:
  const Remote remote_;
};

}  // namespace kerf
