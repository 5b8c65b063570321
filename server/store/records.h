#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/digest.h"

namespace kerf::store::v1 {
class Record;
class Record_Entry;
class Record_Source;
class Record_Whole;
}  // namespace kerf::store::v1

namespace kerf {

// The latest of a Record.Whole.
inline constexpr int kWholeFormat = 1;

// A Revision of record.proto.
struct RevisionStamp {
  // 0 if the record has no stamp.
  int64_t number = 0;
  int64_t created_at = 0;
  bool staged = false;
  bool needs_whole = false;
  bool is_of_later_format = false;
};

// A record as the disk and the bucket hold it.
struct SealedRecord {
  // `time` is when it was registered.
  static SealedRecord Of(const store::v1::Record& record, int64_t time,
                         const RevisionStamp& stamp = {});
  // The record of a file, with another time and stamp. Nothing if the bytes are damaged.
  static std::optional<SealedRecord> Restamped(std::string_view bytes, int64_t time,
                                               const RevisionStamp& stamp);

  // The same at any time.
  Digest name;
  std::string bytes;
};

// Returns the time, or nothing if the bytes are damaged.
std::optional<int64_t> UnsealRecord(std::string_view bytes, store::v1::Record& record,
                                    RevisionStamp* stamp = nullptr);

// The weights and the fingerprints that it needs.
std::set<std::string> DigestsIn(const store::v1::Record& record);

}  // namespace kerf
