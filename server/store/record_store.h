#pragma once

#include <chrono>
#include <span>
#include <string>

#include "server/store/store.h"

namespace kerf {

// Where a tenant's records are kept. Whichever that is, they are read from the store's folder of
// records, and a file there stands for its record. Thread-safe.
class RecordStore {
 public:
  // Which models' records to have in the folder.
  enum class Scope : uint8_t { kThoseOnDisk, kAll };

  virtual ~RecordStore() = default;

  // These bring the folder up to date. `known` are the model's files from before the call.
  virtual absl::Status Fetch(const std::string& model_id, std::span<const FileInfo> known) = 0;
  virtual absl::Status Fetch(Scope scope) = 0;

  // Fails with the reason MISSING_WEIGHT unless the `required` weights are there to stay.
  virtual absl::Status Write(const std::string& model_id, const SealedRecord& record,
                             std::span<const Digest> required) = 0;
  // Whether it is sure to be kept as it was read, so that writing it again would mend nothing.
  virtual bool IsIntact(const FileInfo& record) const = 0;
  // Whether a fetch would bring back the file of that name, for all that is known.
  virtual bool HasOriginalOf(const std::string& name) const = 0;
  virtual absl::Status Remove(const std::string& model_id, const FileInfo& record) = 0;
  // Also those that could not be read, and its counter. Returns whether there were any.
  virtual absl::StatusOr<bool> RemoveModel(const std::string& model_id,
                                           std::span<const FileInfo> known) = 0;

  // See revision_counter.h.
  virtual absl::StatusOr<int64_t> CountRevisions(const std::string& model_id, int64_t floor,
                                                 int64_t added) = 0;

  // After a model's live revision has changed, so that other servers need not wait for their sync.
  virtual absl::Status AnnounceSwitch() = 0;
  // Cheap enough for each SwitchInterval. Fetches those on disk if there was an announcement.
  virtual absl::Status FetchIfSwitched() = 0;

  // A record's time of last use is kept with it, so that it outlives a restart and other servers
  // see it. These act only if that is longer ago than `age`.
  virtual absl::Status MarkUsed(const FileInfo& record, std::chrono::nanoseconds age) = 0;
  virtual absl::Status RemoveIfUnused(const FileInfo& record, std::chrono::nanoseconds age) = 0;
};

// How often a server looks for a switch of a live revision.
inline std::chrono::milliseconds SwitchInterval(bool has_bucket) {
  return std::chrono::milliseconds(has_bucket ? 500 : 100);
}

// The folder has the only copy, and a file's time is that of its last use.
class DiskRecordStore final : public RecordStore {
 public:
  explicit DiskRecordStore(const Store& store) : store_(store) {}

  absl::Status Fetch(const std::string& model_id, std::span<const FileInfo> known) override;
  absl::Status Fetch(Scope scope) override;
  absl::Status Write(const std::string& model_id, const SealedRecord& record,
                     std::span<const Digest> required) override;
  bool IsIntact(const FileInfo& record) const override;
  bool HasOriginalOf(const std::string& /*name*/) const override { return false; }
  absl::Status Remove(const std::string& model_id, const FileInfo& record) override;
  absl::StatusOr<bool> RemoveModel(const std::string& model_id,
                                   std::span<const FileInfo> known) override;
  absl::StatusOr<int64_t> CountRevisions(const std::string& model_id, int64_t floor,
                                         int64_t added) override;
  absl::Status AnnounceSwitch() override { return absl::OkStatus(); }
  absl::Status FetchIfSwitched() override { return absl::OkStatus(); }
  absl::Status MarkUsed(const FileInfo& record, std::chrono::nanoseconds age) override;
  absl::Status RemoveIfUnused(const FileInfo& record, std::chrono::nanoseconds age) override;

 private:
  const Store& store_;
};

}  // namespace kerf
