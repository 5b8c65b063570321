#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "base/mutex.h"

namespace kerf {

// What the tenants of a store share: its folder, its budget and its lock. Thread-safe, and several
// processes can have the same folder open.
class Volume {
 public:
  // Room in the budget for a file that is being written. Must not outlive the volume.
  class Reservation {
   public:
    Reservation(Volume& volume, int64_t bytes) : volume_(volume), bytes_(bytes) {}
    ~Reservation();
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;

    // The file is in its place, and the room stays taken.
    void Keep() { kept_ = true; }

   private:
    Volume& volume_;
    int64_t bytes_;
    bool kept_ = false;
  };

  // Writes nothing. `bucket` is the address of the one that the store is a cache of, if any. Fails
  // if the folder holds a store of another format, or of another bucket.
  static absl::StatusOr<std::unique_ptr<Volume>> Open(std::filesystem::path root, int64_t budget,
                                                      const std::string& bucket = "");
  // $XDG_DATA_HOME/kerf, or its default.
  static absl::StatusOr<std::filesystem::path> DefaultRoot();

  // Creates the folder, unless it is there.
  absl::Status Prepare() const;
  bool exists() const;

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path scratch() const { return root_ / "scratch"; }
  int64_t budget() const { return budget_; }

  // RESOURCE_EXHAUSTED, with the figures, if the budget has no room.
  absl::StatusOr<std::unique_ptr<Reservation>> Reserve(int64_t bytes) KERF_EXCLUDES(mutex_);
  // Counts the files again, since other processes write too. Returns the bytes in use.
  int64_t Measure() KERF_EXCLUDES(mutex_);
  int64_t bytes() const KERF_EXCLUDES(mutex_);

  // Whoever writes a file that refers to others shares this lock, and the collector holds it alone.
  // It lasts as long as the descriptor.
  absl::StatusOr<FileDescriptor> Lock(bool alone) const;

  // Removes what processes that have ended were writing.
  void CleanScratch() const;

 private:
  Volume(std::filesystem::path root, int64_t budget, std::string format)
      : root_(std::move(root)), budget_(budget), format_(std::move(format)) {}

  const std::filesystem::path root_;
  const int64_t budget_;
  const std::string format_;
  mutable Mutex mutex_;
  int64_t stored_ KERF_GUARDED_BY(mutex_) = 0;
  int64_t reserved_ KERF_GUARDED_BY(mutex_) = 0;
  std::optional<std::chrono::steady_clock::time_point> measured_at_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
