#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace kerf {

// How many slips of the hand lead from `meant` to `typed`. Nothing if too many for it to be likely.
std::optional<size_t> SlipsBetween(std::string_view typed, std::string_view meant);

// "; did you mean 'x'?" for the nearest of `names`, or empty if none is near.
template <typename Names>
std::string DidYouMean(std::string_view typed, Names&& names) {
  std::optional<std::pair<size_t, std::string>> best;
  for (const auto& name : std::forward<Names>(names)) {
    const std::optional<size_t> slips = SlipsBetween(typed, name);
    if (!slips) continue;
    std::pair<size_t, std::string> candidate(*slips, name);
    if (!best || candidate < *best) best = std::move(candidate);
  }
  return best ? "; did you mean " + Quote(best->second) + "?" : "";
}

}  // namespace kerf
