#include "server/store/remote.h"

#include <deque>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/parallel.h"
#include "base/status.h"
#include "server/common/log.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// A later layout gets another folder, so that old and new replicas can share a bucket.
constexpr std::string_view kLayout = "v1/";
constexpr const char* kClaims = "claims";
constexpr int64_t kRangeBytes = int64_t{8} << 20;
constexpr size_t kRangesAhead = 4;

absl::StatusOr<std::string> WithSize(absl::StatusOr<std::string> bytes, const std::string& key,
                                     int64_t size) {
  if (!bytes.ok() || std::ssize(*bytes) == size) return bytes;
  return Error(absl::StatusCode::kUnavailable,
               "the bucket answered with %d bytes of its object %s, in place of %d", bytes->size(),
               key, size);
}

// A listing has the size in its body.
absl::StatusOr<Bucket::Object> Listed(Bucket& bucket, const std::string& key) {
  KERF_ASSIGN_OR_RETURN(const std::vector<Bucket::Object> listed, bucket.List(key));
  if (listed.empty() || listed[0].key != key)
    return absl::NotFoundError("the bucket has no object " + key);
  return listed[0];
}

// Returns the digest of what it read, which is all of the object.
absl::StatusOr<Digest> ReadInto(PendingFile& file, Bucket& bucket, const Bucket::Object& object) {
  const auto read = [&](Bucket::Range range) {
    return WithSize(bucket.Read(object.key, range), object.key, range.bytes);
  };
  Hasher hasher;
  std::deque<std::future<absl::StatusOr<std::string>>> ranges;
  for (int64_t next = 0; next < object.bytes || !ranges.empty(); ranges.pop_front()) {
    for (; next < object.bytes && ranges.size() < kRangesAhead; next += kRangeBytes) {
      const Bucket::Range range{next, std::min(kRangeBytes, object.bytes - next)};
      ranges.push_back(std::async(std::launch::async, read, range));
    }
    KERF_ASSIGN_OR_RETURN(const std::string piece, ranges.front().get());
    hasher.Append(piece);
    KERF_RETURN_IF_ERROR(file.Append(piece));
  }
  return hasher.Finish();
}

}  // namespace

Remote::Remote(Bucket& bucket, const std::string& tenant, std::chrono::milliseconds claim_lifetime)
    : bucket_(bucket), root_(kLayout), claim_lifetime_(claim_lifetime) {
  if (!tenant.empty()) absl::StrAppend(&root_, "tenants/", tenant, "/");
}

std::string Remote::Key(const char* kind, std::string_view name) const {
  return absl::StrCat(root_, kind, "/", name);
}

absl::Status Remote::Probe() const { return bucket_.List(Key(kClaims)).status(); }

absl::StatusOr<Bucket::Object> Remote::Find(const char* kind, std::string_view name) const {
  absl::StatusOr<Bucket::Object> object = bucket_.Stat(Key(kind, name));
  // A gateway may drop the header with the size.
  return object.ok() && object->bytes == 0 ? Listed(bucket_, object->key) : object;
}

absl::StatusOr<std::vector<Digest>> Remote::FindMissing(const char* kind,
                                                        std::span<const Digest> digests) const {
  std::vector<absl::Status> found(digests.size());
  KERF_RETURN_IF_ERROR(InParallel(std::views::iota(size_t{0}, digests.size()), [&](size_t i) {
    found[i] = bucket_.Stat(Key(kind, digests[i].hex())).status();
    return UnlessNotFound(found[i]);
  }));
  std::vector<Digest> missing;
  for (size_t i = 0; i < digests.size(); ++i) {
    if (!found[i].ok()) missing.push_back(digests[i]);
  }
  return missing;
}

absl::Status Remote::Upload(const char* kind, const Digest& digest, const fs::path& file) const {
  const std::string key = Key(kind, digest.hex());
  if (absl::Status found = bucket_.Stat(key).status(); !absl::IsNotFound(found)) return found;
  KERF_ASSIGN_OR_RETURN(const auto mapped, MappedFile::Open(file));
  return bucket_.Write(key, mapped->bytes(), {}).status();
}

absl::StatusOr<std::string> Remote::ReadWhole(const Bucket::Object& object) const {
  absl::StatusOr<std::string> bytes = bucket_.Read(object.key, {});
  if (!bytes.ok() || std::ssize(*bytes) == object.bytes) return bytes;
  // It may have been written again since it was listed.
  KERF_ASSIGN_OR_RETURN(const Bucket::Object now, Listed(bucket_, object.key));
  return WithSize(std::move(bytes), object.key, now.bytes);
}

absl::Status Remote::Download(const Bucket::Object& object, const Digest& digest,
                              const fs::path& file, const fs::path& scratch) const {
  const std::string& key = object.key;
  std::vector<Digest> wrong;
  while (wrong.size() < 2) {
    KERF_ASSIGN_OR_RETURN(const auto pending, PendingFile::Create(file, scratch));
    KERF_ASSIGN_OR_RETURN(Digest actual, ReadInto(*pending, bucket_, object));
    if (actual == digest) return pending->Commit();
    wrong.push_back(std::move(actual));
  }
  // It may be a weight's only copy, so it goes only if the fault is not the network's.
  if (wrong[0] != wrong[1])
    return absl::UnavailableError("the bucket's object " + key + " reads differently each time");
  KERF_ASSIGN_OR_RETURN(const Bucket::Object listed, Listed(bucket_, key));
  if (listed.bytes != object.bytes)
    return absl::UnavailableError("the bucket gives two sizes for its object " + key);
  KERF_RETURN_IF_ERROR(bucket_.Remove(key, {}));
  return DamagedObject(key);
}

// A sweep takes its claim and then looks for referrers, and this writes one and then looks for the
// claim. So the sweep spares what the referrer names, or else it has ended when this returns.
absl::Status Remote::WriteReferrer(const std::string& key, std::string_view bytes) const {
  KERF_RETURN_IF_ERROR(bucket_.Write(key, bytes, {}).status());
  const absl::Status sweep = bucket_.Stat(Key(kClaims, kSweep)).status();
  if (absl::IsNotFound(sweep)) return absl::OkStatus();
  KERF_RETURN_IF_ERROR(sweep);
  return TakeClaim(kSweep).status();
}

absl::StatusOr<std::unique_ptr<Claim>> Remote::TakeClaim(std::string_view name,
                                                         const Cancelled& cancelled) const {
  const std::string key = Key(kClaims, name);
  KERF_ASSIGN_OR_RETURN(auto claim, Claim::Take(bucket_, key, claim_lifetime_, cancelled));
  // Other claims only save work, but weights depend on this one.
  if (name == kSweep && bucket_.Write(key, "", /*condition=*/"").ok()) {
    return absl::FailedPreconditionError(
        "the bucket's server ignores If-None-Match, so it cannot be cleaned up safely");
  }
  return claim;
}

absl::Status DamagedObject(const std::string& key) {
  Log("damaged_object", {{"key", key}});
  return absl::NotFoundError("the bucket's object " + key + " is damaged");
}

}  // namespace kerf
