#pragma once

#include <string>
#include <vector>

#include "server/registry.h"

namespace kerf {

// Why `next` cannot use the graph that was compiled for `previous`, in the words of
// Report.Partition.changed. Empty if it can, on this CPU or another. `previous` has weights.
std::vector<std::string> ChangesBetween(const Registry::Entry& previous,
                                        const Registry::Entry& next);

}  // namespace kerf
