#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <memory>

#include "absl/status/statusor.h"
#include "base/files.h"

namespace kerf::cli {

// From here on, SIGINT, SIGTERM and SIGHUP first run the clean-ups below, and then end the process
// as they would have. A second signal does not wait. Call it before any thread starts.
void WatchForInterrupts();

// A clean-up for as long as this lives. They run on a thread of their own, the newest first.
class OnInterrupt {
 public:
  explicit OnInterrupt(std::function<void()> clean_up);
  // Never returns after an interrupt, so that nobody reports what the clean-ups broke.
  ~OnInterrupt();
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;

 private:
  std::list<std::function<void()>>::iterator entry_;
};

// A private folder that goes with its contents when this does, or at an interrupt.
class TemporaryFolder {
 public:
  // By default in $TMPDIR.
  static absl::StatusOr<std::unique_ptr<TemporaryFolder>> Create(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());

  const std::filesystem::path& path() const { return folder_->path(); }

 private:
  explicit TemporaryFolder(std::unique_ptr<ScratchFolder> folder);

  OnInterrupt remover_;
  std::unique_ptr<ScratchFolder> folder_;
};

}  // namespace kerf::cli
