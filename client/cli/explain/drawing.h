#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/explain/fold.h"

namespace kerf::cli {

// An <svg> element, laid out by Graphviz's dot. Box i links to "#box-i".
absl::StatusOr<std::string> Draw(const v1::Explanation& explanation, std::span<const Box> boxes);

// For CSS and for Graphviz. `place` is as from PlaceOf.
std::string ColourOf(int place);

// "Partition 2", "Host" or "Partitions 2 to 9 and the host"
std::string PlacesIn(const v1::Explanation& explanation, Box box);

}  // namespace kerf::cli
