#pragma once

#include <string>
#include <vector>

#include "server/names/record.h"

namespace kerf {

struct Change {
  // A label of kerf_cache_miss_causes_total.
  std::string_view cause;
  // In the words of Report.Partition.changed.
  std::string description;
};

// Why `next` cannot use the executable of `previous`. Empty if it can, on this CPU or another.
// `previous` has weights.
std::vector<Change> ChangesBetween(const Record::Entry& previous, const Record::Entry& next);

}  // namespace kerf
