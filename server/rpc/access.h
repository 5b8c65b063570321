#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "base/digest.h"
#include "base/mutex.h"

namespace kerf {

// Each includes those before it.
enum class Rights : uint8_t { kNone, kRun, kFetch, kTransform, kAdmin };

struct Caller {
  std::string tenant;
  Rights rights = Rights::kNone;
};

// Who may call. No error or log line shows a token. Thread-safe.
class Access {
 public:
  // Without a file of tokens, everyone is an admin of the tenant without a name.
  explicit Access(std::filesystem::path tokens) : path_(std::move(tokens)) {}

  // Reads the file if it has changed. After an error, the tokens stay as they were.
  absl::Status Reload() KERF_EXCLUDES(mutex_);

  // `authorization` is the call's header of that name.
  absl::StatusOr<Caller> Admit(std::string_view authorization, Rights needed) const
      KERF_EXCLUDES(mutex_);

 private:
  const std::filesystem::path path_;
  mutable Mutex mutex_;
  // By the token's digest, so that the time of a lookup tells nothing about a token.
  std::map<Digest, Caller> callers_ KERF_GUARDED_BY(mutex_);
  std::optional<Digest> last_read_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
