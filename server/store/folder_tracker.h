#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/files.h"
#include "server/common/pacer.h"
#include "server/store/change_journal.h"

namespace kerf {

// Tells its reader what has changed in a folder, at a cost that does not grow with the folder. Not
// thread-safe.
class FolderTracker {
 public:
  struct Change {
    std::string name;
    // Nothing if it has gone.
    std::optional<FileInfo> file;
  };
  using Apply = std::function<absl::Status(std::span<const Change>)>;

  // Without a journal, it lists the folder whenever that has changed.
  FolderTracker(std::filesystem::path folder, ChangeJournal* journal)
      : folder_(std::move(folder)), journal_(journal) {}

  // Calls `apply` with the changes since the last call that succeeded, if there are any. The file
  // named `written` counts as changed, even if that does not show.
  absl::Status CatchUp(const std::string& written, const Apply& apply);

 private:
  using Stamp = std::pair<int64_t, std::chrono::system_clock::time_point>;

  static Stamp StampOf(const FileInfo& file) { return {file.bytes, file.modified}; }
  absl::StatusOr<std::vector<Change>> LookAt(const std::set<std::string>& names) const;
  std::vector<Change> List(const std::set<std::string>& changed) const;

  const std::filesystem::path folder_;
  ChangeJournal* const journal_;
  std::map<std::string, Stamp> files_;
  // The folder as it was at a listing, unless it may have changed since.
  std::optional<FileInfo> listed_;
  bool must_list_ = true;
  // A journal misses what another machine writes, so the folder is listed now and then.
  Pacer listings_{std::chrono::seconds(1)};
};

}  // namespace kerf
