#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/digest.h"
#include "server/store/bucket.h"
#include "server/store/claim.h"

namespace kerf {

// One tenant's objects in the bucket that replicas share: see docs/deployment.md. A `kind` is one
// of Store's. Thread-safe.
class Remote {
 public:
  // The claim of whoever removes weights and parts.
  static constexpr const char* kSweep = "sweep";

  // `tenant` is a Volume::TenantId. `bucket` must outlive this.
  Remote(Bucket& bucket, const std::string& tenant,
         std::chrono::milliseconds claim_lifetime = kClaimLifetime);

  Bucket& bucket() const { return bucket_; }
  // With an empty name, the prefix of all of that kind.
  std::string Key(const char* kind, std::string_view name = "") const;

  // Fails unless the bucket is there and can be listed.
  absl::Status Probe() const;

  // With a size that can be relied on.
  absl::StatusOr<Bucket::Object> Find(const char* kind, std::string_view name) const;
  absl::StatusOr<std::vector<Digest>> FindMissing(const char* kind,
                                                  std::span<const Digest> digests) const;
  // Sends nothing if the object is there.
  absl::Status Upload(const char* kind, const Digest& digest,
                      const std::filesystem::path& file) const;
  // All of it. UNAVAILABLE if the answer was not as long as the object is.
  absl::StatusOr<std::string> ReadWhole(const Bucket::Object& object) const;
  // The file appears only if it has the digest. NOT_FOUND if the object is missing, or damaged and
  // so removed.
  absl::Status Download(const Bucket::Object& object, const Digest& digest,
                        const std::filesystem::path& file,
                        const std::filesystem::path& scratch) const;

  // Writes a record or a manifest. Of the objects that it names, those that are there afterwards
  // stay for as long as it does.
  absl::Status WriteReferrer(const std::string& key, std::string_view bytes) const;

  absl::StatusOr<std::unique_ptr<Claim>> TakeClaim(std::string_view name,
                                                   const Cancelled& cancelled = nullptr) const;

 private:
  Bucket& bucket_;
  std::string root_;
  std::chrono::milliseconds claim_lifetime_;
};

// Logs it, and returns NOT_FOUND.
absl::Status DamagedObject(const std::string& key);

}  // namespace kerf
