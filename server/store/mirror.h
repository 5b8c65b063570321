#pragma once

#include <chrono>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "server/store/store.h"

namespace kerf {

// Keeps a store's records in step with those of its bucket, which has the last word. The disk gets
// only the models that this replica was asked about. Thread-safe.
class Mirror {
 public:
  enum class Models : uint8_t { kOnDisk, kAll };

  // Both must outlive the mirror.
  Mirror(const Store& store, const Remote& remote) : store_(store), remote_(remote) {}

  // FAILED_PRECONDITION if the bucket lacks one of `required` weights.
  absl::Status Publish(const std::string& model_id, const SealedRecord& record,
                       std::span<const Digest> required) const;
  // Removes all of the model's records from the bucket. Returns whether there were any.
  absl::StatusOr<bool> Unpublish(const std::string& model_id) const;

  // These copy new and changed records to disk. The second returns the files that the bucket no
  // longer has.
  absl::Status Pull(const std::string& model_id) KERF_EXCLUDES(mutex_);
  absl::StatusOr<std::vector<FileInfo>> Pull(Models models) KERF_EXCLUDES(mutex_);

  // Replicas cannot see each other's leases, so in the bucket a record's age is its object's. These
  // act on a record whose object was older than `age` at the last pull, and has not changed since.
  absl::Status Renew(const FileInfo& record, std::chrono::nanoseconds age) KERF_EXCLUDES(mutex_);
  absl::Status Retire(const FileInfo& record, std::chrono::nanoseconds age) KERF_EXCLUDES(mutex_);

 private:
  std::string PrefixOf(const std::string& model_id) const;
  absl::Status Copy(std::span<const Bucket::Object> objects) KERF_EXCLUDES(mutex_);
  absl::Status Copy(const Bucket::Object& object) const;
  std::optional<Bucket::Object> PulledAs(const std::string& name) const KERF_EXCLUDES(mutex_);

  const Store& store_;
  const Remote& remote_;
  mutable Mutex mutex_;
  std::map<std::string, Bucket::Object> pulled_ KERF_GUARDED_BY(mutex_);  // By the file's name.
};

}  // namespace kerf
