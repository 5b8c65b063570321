#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "base/mutex.h"

namespace kerf {

// Notices when someone writes into a file that the store has published. Graphs map such files, so a
// check at loading time does not cover them. Thread-safe.
class Watcher {
 public:
  static absl::StatusOr<std::unique_ptr<Watcher>> Create();

  // Watches the files in `folder`, and returns a mark for the present moment.
  absl::StatusOr<uint64_t> Watch(const std::filesystem::path& folder) KERF_EXCLUDES(mutex_);
  // Whether no file of one of these names was written since the mark.
  bool Unchanged(std::span<const std::string> names, uint64_t mark) KERF_EXCLUDES(mutex_);

 private:
  explicit Watcher(FileDescriptor events) : events_(std::move(events)) {}

  void Drain() KERF_REQUIRES(mutex_);

  const FileDescriptor events_;
  Mutex mutex_;
  uint64_t now_ KERF_GUARDED_BY(mutex_) = 0;
  uint64_t events_lost_at_ KERF_GUARDED_BY(mutex_) = 0;
  std::map<std::string, uint64_t> written_at_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
