#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"

namespace kerf {

// An object store in which reads and listings see every write that has been acknowledged.
// Thread-safe.
//
// NOT_FOUND means that there is no such key, and ABORTED that a call's condition did not hold. All
// other failures are UNAVAILABLE.
class Bucket {
 public:
  struct Object {
    // The key's last segment.
    std::string name() const { return key.substr(key.rfind('/') + 1); }
    std::chrono::nanoseconds age() const { return std::chrono::system_clock::now() - modified; }

    std::string key;
    int64_t bytes = 0;
    // Changes with the contents.
    std::string etag;
    std::chrono::system_clock::time_point modified;
  };

  struct Range {
    int64_t offset;
    int64_t bytes;
  };

  // Makes a call depend on the object's ETag. An empty one means that there is no object.
  using Condition = std::optional<std::string>;

  virtual ~Bucket() = default;

  // All whose keys start with `prefix`.
  virtual absl::StatusOr<std::vector<Object>> List(const std::string& prefix) = 0;
  virtual absl::StatusOr<Object> Stat(const std::string& key) = 0;
  // A range that passes the object's end gives fewer bytes, and so may a broken answer.
  virtual absl::StatusOr<std::string> Read(const std::string& key, std::optional<Range> range) = 0;
  // Atomic at any size. Returns the new ETag, except for an object that goes in parts.
  virtual absl::StatusOr<std::string> Write(const std::string& key, std::string_view bytes,
                                            const Condition& condition) = 0;
  // Succeeds if there is no such key.
  virtual absl::Status Remove(const std::string& key, const Condition& condition) = 0;
};

}  // namespace kerf
