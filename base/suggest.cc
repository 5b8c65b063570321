#include "base/suggest.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace kerf {
namespace {

// Comparing takes the product of two lengths, and nobody types more than this.
constexpr size_t kLongestTyped = 100;

// Case and the choice of '-' or '_' cost nothing.
std::string Folded(std::string_view text) {
  std::string folded(text.substr(std::min(text.find_first_not_of('-'), text.size())));
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c == '_') c = '-';
  }
  return folded;
}

// Insertions, deletions, replacements and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::optional<size_t> SlipsBetween(std::string_view typed, std::string_view meant) {
  if (std::max(typed.size(), meant.size()) > kLongestTyped) return std::nullopt;
  std::string shorter = Folded(typed);
  std::string longer = Folded(meant);
  const size_t most = std::min<size_t>(shorter.size() / 3, 3);
  if (shorter.size() > longer.size()) shorter.swap(longer);
  const size_t extra = longer.size() - shorter.size();
  if (extra <= most) {
    if (const size_t slips = EditDistance(shorter, longer); slips <= most) return slips;
  }
  // A word too few or too many, as in "--max-batch-size", or a scope left out, as in "gpu_0/data".
  constexpr size_t kShortestPart = 3;
  if (shorter.size() >= kShortestPart && (longer.starts_with(shorter) || longer.ends_with(shorter)))
    return most + extra;
  return std::nullopt;
}

}  // namespace kerf
