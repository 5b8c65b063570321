#include "server/store/folder_tracker.h"

#include <utility>

#include "base/status.h"

namespace kerf {
namespace {

// A folder's time is coarse, so one that changed this recently may change again without showing it.
constexpr std::chrono::milliseconds kClockGrain(100);

}  // namespace

absl::Status FolderTracker::CatchUp(const std::string& written, const Apply& apply) {
  const absl::StatusOr<FileInfo> folder = FileInfo::Of(folder_);
  if (written.empty() && folder.ok() && listed_ == *folder) return absl::OkStatus();
  const bool is_settled = folder.ok() && folder->age() > kClockGrain;
  listed_.reset();
  const auto journaled = journal_ != nullptr ? journal_->Take(folder_) : std::nullopt;
  std::set<std::string> names = journaled.value_or(std::set<std::string>());
  if (!written.empty()) names.insert(written);
  // It stays set if this call fails, since the journal has then forgotten these changes.
  const bool lists = std::exchange(must_list_, true) || !journaled || listings_.IsDue();
  KERF_ASSIGN_OR_RETURN(const std::vector<Change> changes,
                        lists ? listings_.Run([&] { return List(names); }) : LookAt(names));
  if (!changes.empty()) KERF_RETURN_IF_ERROR(apply(changes));
  for (const auto& [name, file] : changes) {
    if (file) {
      files_[name] = StampOf(*file);
    } else {
      files_.erase(name);
    }
  }
  must_list_ = false;
  if (lists && is_settled) listed_ = *folder;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<FolderTracker::Change>> FolderTracker::LookAt(
    const std::set<std::string>& names) const {
  std::vector<Change> changes;
  for (const std::string& name : names) {
    absl::StatusOr<FileInfo> file = FileInfo::Of(folder_ / name);
    KERF_RETURN_IF_ERROR(UnlessNotFound(file.status()));
    if (file.ok()) {
      changes.push_back({name, *std::move(file)});
    } else if (files_.contains(name)) {
      changes.push_back({name});
    }
  }
  return changes;
}

std::vector<FolderTracker::Change> FolderTracker::List(const std::set<std::string>& changed) const {
  std::vector<Change> changes;
  std::set<std::string_view> present;
  for (FileInfo& file : ListFolder(folder_)) {
    std::string name = file.name();
    const auto known = files_.find(name);
    if (known != files_.end()) present.insert(known->first);
    if (known == files_.end() || known->second != StampOf(file) || changed.contains(name))
      changes.push_back({std::move(name), std::move(file)});
  }
  for (const auto& [name, stamp] : files_) {
    if (!present.contains(name)) changes.push_back({name});
  }
  return changes;
}

}  // namespace kerf
