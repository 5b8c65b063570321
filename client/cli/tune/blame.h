#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace kerf::cli {

// Finds the ops that cause most of an error, in few measurements. It halves only the groups of ops
// that it would otherwise leave exact, so ops that are likely to be alike should be neighbours.
class Blame {
 public:
  // The error if only these ops are lowered. Those of disjoint sets should about add up.
  using Measure = std::function<absl::StatusOr<double>(std::span<const int> ops)>;

  // `costs` say what it costs to leave each op exact, and `error` is that of all together.
  Blame(std::vector<double> costs, double error);

  // Halves one of the groups that Culprits would return. False if all are single ops.
  absl::StatusOr<bool> Refine(double target, const Measure& measure);

  // Cheap ops without which the error is expected to be at most `target`, in order.
  std::vector<int> Culprits(double target) const;

 private:
  struct Group {
    std::vector<int> ops;
    double error;
  };

  double CostOf(const Group& group) const;
  // Indices into groups_.
  std::vector<size_t> CulpritGroups(double target) const;

  std::vector<double> costs_;
  std::vector<Group> groups_;
};

}  // namespace kerf::cli
