#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/file_descriptor.h"
#include "base/mutex.h"

namespace kerf {

// Which files of some folders this machine's processes have changed, so that a reader need not list
// a large folder to find out. Each folder has one reader. Thread-safe.
class ChangeJournal {
 public:
  ChangeJournal();

  // The files that have come, gone or changed since the last call for this folder. Nothing if that
  // is not known: at the first call, after a flood of changes, or without inotify.
  std::optional<std::set<std::string>> Take(const std::filesystem::path& folder)
      KERF_EXCLUDES(mutex_);

 private:
  const FileDescriptor events_;
  Mutex mutex_;
  std::map<int, std::set<std::string>> changed_ KERF_GUARDED_BY(mutex_);  // By watch.
};

}  // namespace kerf
