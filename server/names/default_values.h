#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "server/store/store.h"

namespace kerf {

// The large defaults of a whole model's inputs, which are read from the store at its first call.
// Thread-safe.
class DefaultValues {
 public:
  explicit DefaultValues(std::vector<Digest> digests)
      : digests_(std::move(digests)), is_loaded_(digests_.empty()) {}

  const std::vector<Digest>& digests() const { return digests_; }
  bool is_loaded() const { return is_loaded_; }
  // The reason MISSING_WEIGHT means that the store lacks one.
  absl::Status Load(const Store& store);
  // Once they are loaded.
  std::string_view Of(const std::string& sha256) const { return contents_.at(sha256); }

 private:
  const std::vector<Digest> digests_;
  Mutex loading_;
  std::map<std::string, std::string> contents_;  // Does not change once it is loaded.
  std::atomic<bool> is_loaded_;
};

}  // namespace kerf
