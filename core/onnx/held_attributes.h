#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/name_pool.h"
#include "core/ir/graph.h"

// Some ops have their weights in attributes, as a tree ensemble does. Those go into the store like
// any weight, and back into their ops before a backend compiles them.
namespace kerf {

// Moves each op's large attributes into one new weight of `lowered`, which no op reads. Returns the
// contents of those, by the names that `names` gave them.
std::map<std::string, std::string> HoldAttributes(Graph& lowered, NamePool& names);

// Undoes that. `weights` are the contents of graph.weights(), and lose the same ones.
absl::Status RestoreAttributes(Graph& graph, std::vector<std::string_view>& weights);

}  // namespace kerf
