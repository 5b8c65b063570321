#include "client/cli/tune/blame.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/status.h"

namespace kerf::cli {

Blame::Blame(std::vector<double> costs, double error)
    : costs_(std::move(costs)), groups_{{std::vector<int>(costs_.size()), error}} {
  std::iota(groups_[0].ops.begin(), groups_[0].ops.end(), 0);
}

double Blame::CostOf(const Group& group) const {
  double cost = 0;
  for (const int op : group.ops) cost += costs_[op];
  return cost;
}

std::vector<size_t> Blame::CulpritGroups(double target) const {
  std::vector<size_t> order(groups_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return groups_[i].error / CostOf(groups_[i]); });
  // The target is filled with those that gain the most for their error.
  std::vector<size_t> culprits;
  double used = 0;
  for (const size_t i : order) {
    if (used + groups_[i].error <= target) {
      used += groups_[i].error;
    } else {
      culprits.push_back(i);
    }
  }
  return culprits;
}

absl::StatusOr<bool> Blame::Refine(double target, const Measure& measure) {
  std::vector<size_t> divisible = CulpritGroups(target);
  std::erase_if(divisible, [&](size_t i) { return groups_[i].ops.size() < 2; });
  if (divisible.empty()) return false;
  // That one has the most to win back.
  Group& whole =
      groups_[std::ranges::max(divisible, {}, [&](size_t i) { return CostOf(groups_[i]); })];
  const auto middle = whole.ops.begin() + (std::ssize(whole.ops) / 2);
  Group first{{whole.ops.begin(), middle}};
  Group second{{middle, whole.ops.end()}};
  KERF_ASSIGN_OR_RETURN(first.error, measure(first.ops));
  second.error = std::max(whole.error - first.error, 0.0);
  // Errors add up only roughly, so a small difference of large ones says nothing.
  if (first.error > 2 * target && first.error > second.error) {
    KERF_ASSIGN_OR_RETURN(second.error, measure(second.ops));
  }
  whole = std::move(first);
  groups_.push_back(std::move(second));
  return true;
}

std::vector<int> Blame::Culprits(double target) const {
  std::vector<int> ops;
  for (const size_t i : CulpritGroups(target))
    ops.insert(ops.end(), groups_[i].ops.begin(), groups_[i].ops.end());
  std::ranges::sort(ops);
  return ops;
}

}  // namespace kerf::cli
