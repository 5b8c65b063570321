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
}  // namespace kerf::store::v1

namespace kerf {

// A record as the disk and the bucket hold it.
struct SealedRecord {
  // `time` is when it was registered.
  static SealedRecord Of(const store::v1::Record& record, int64_t time);

  // The same at any time.
  Digest name;
  std::string bytes;
};

// Returns the time, or nothing if the bytes are damaged.
std::optional<int64_t> UnsealRecord(std::string_view bytes, store::v1::Record& record);

// The weights and the fingerprints that it needs.
std::set<std::string> DigestsIn(const store::v1::Record& record);

}  // namespace kerf
