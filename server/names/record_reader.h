#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/limits.h"
#include "base/mutex.h"
#include "server/names/record.h"
#include "server/store/store.h"

namespace kerf {

// Turns stored records and payloads into what this server's backends make of them. Thread-safe.
class RecordReader {
 public:
  // All must outlive the reader.
  RecordReader(const Store& store, std::span<const BackendInfo> backends, const Limits& limits)
      : store_(store), backends_(backends), limits_(limits) {}

  // Parses a payload only if no record or caller has it.
  absl::StatusOr<std::shared_ptr<const ParsedPayload>> Parse(const std::string& payload)
      KERF_EXCLUDES(mutex_);
  // `weights` are in the order of the payload's.
  absl::StatusOr<Executable> ExecutableOf(std::shared_ptr<const ParsedPayload> source,
                                          std::vector<Digest> weights) const;

  // NOT_FOUND if it is gone, or damaged and so set aside.
  absl::StatusOr<std::shared_ptr<const Record>> Read(const FileInfo& file);
  absl::StatusOr<Record::Entry> Read(const store::v1::Record_Entry& stored);

 private:
  // Nothing if this server cannot read it, which is noted in `record`.
  std::optional<Record::Entry> ReadFor(Record& record, const store::v1::Record_Entry& stored,
                                       bool is_of_later_format);
  absl::StatusOr<const BackendInfo*> BackendOf(const ParsedPayload& source) const;

  const Store& store_;
  const std::span<const BackendInfo> backends_;
  const Limits& limits_;
  Mutex mutex_;
  std::map<Digest, std::weak_ptr<const ParsedPayload>> payloads_ KERF_GUARDED_BY(mutex_);
  size_t payloads_when_pruned_ KERF_GUARDED_BY(mutex_) = 0;
};

}  // namespace kerf
