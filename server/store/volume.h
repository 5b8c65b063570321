#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "base/mutex.h"
#include "server/common/pacer.h"

namespace kerf {

// What the tenants of a store share: its folder, its budget and its lock. Here a tenant goes by its
// id. Thread-safe, and several processes can have the same folder open.
class Volume {
 public:
  // Room in the budget for a file that is being written. Must not outlive the volume.
  class Reservation {
   public:
    Reservation(Volume& volume, std::string tenant, int64_t bytes)
        : volume_(volume), tenant_(std::move(tenant)), bytes_(bytes) {}
    ~Reservation();
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;

    // The file is in its place, and the room stays taken.
    void Keep() { kept_ = true; }

   private:
    Volume& volume_;
    std::string tenant_;
    int64_t bytes_;
    bool kept_ = false;
  };

  // How many bytes would have to go from a tenant's own files, and from anyone's. 0 or less if
  // none.
  struct Shortfall {
    bool any() const { return own > 0 || total > 0; }

    int64_t own;
    int64_t total;
  };

  // Empty for the tenant without a name, and otherwise safe as a file name.
  static std::string TenantId(const std::string& name);

  // Writes nothing. `bucket` is the address of the one that the store is a cache of, if any. Fails
  // if the folder holds a store of another format, or of another bucket.
  static absl::StatusOr<std::unique_ptr<Volume>> Open(std::filesystem::path root, int64_t budget,
                                                      const std::string& bucket = "");
  // $XDG_DATA_HOME/kerf, or its default.
  static absl::StatusOr<std::filesystem::path> DefaultRoot();

  // Creates the folder, unless it is there.
  absl::Status Prepare() const;
  bool exists() const;
  // Tries what each load of a graph does: writing to the folder, and making a hard link. A full
  // disk passes, since what is in memory still runs.
  absl::Status Probe() const;

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path scratch() const { return root_ / "scratch"; }
  int64_t budget() const { return budget_; }
  std::filesystem::path FolderOf(const std::string& tenant) const;
  // Those that have a folder.
  std::vector<std::string> Tenants() const;
  void SetBudget(const std::string& tenant, int64_t bytes) KERF_EXCLUDES(mutex_);

  // The reason NO_ROOM, with the figures, if a budget has none.
  absl::StatusOr<std::unique_ptr<Reservation>> Reserve(const std::string& tenant, int64_t bytes)
      KERF_EXCLUDES(mutex_);
  Shortfall ShortfallOf(const std::string& tenant, int64_t bytes) KERF_EXCLUDES(mutex_);
  // Counts the files again, since other processes write too. Returns the bytes in use.
  int64_t Measure() KERF_EXCLUDES(mutex_);
  int64_t bytes() const KERF_EXCLUDES(mutex_);

  // Whoever writes a file that refers to others shares this lock, and the collector holds it alone.
  // It lasts as long as the descriptor.
  absl::StatusOr<FileDescriptor> Lock(bool alone) const;

  // Removes what processes that have ended were writing.
  void CleanScratch() const;

 private:
  struct Usage {
    int64_t taken() const { return stored + reserved; }

    int64_t stored = 0;
    int64_t reserved = 0;
    int64_t budget = INT64_MAX;
  };

  Volume(std::filesystem::path root, int64_t budget, std::string format)
      : root_(std::move(root)), budget_(budget), format_(std::move(format)) {}

  int64_t CountFiles() KERF_EXCLUDES(mutex_);
  Shortfall Lack(const std::string& tenant, int64_t bytes) KERF_REQUIRES(mutex_);

  const std::filesystem::path root_;
  const int64_t budget_;
  const std::string format_;
  mutable Mutex mutex_;
  Usage total_ KERF_GUARDED_BY(mutex_);
  std::map<std::string, Usage> tenants_ KERF_GUARDED_BY(mutex_);
  // Other processes' writes may go unnoticed for its pause.
  Pacer measurements_{std::chrono::seconds(5)};
};

}  // namespace kerf
