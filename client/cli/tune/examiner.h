#pragma once

#include <span>
#include <vector>

#include "client/cli/tune/deployment.h"
#include "client/cli/tune/deviation.h"

namespace kerf::cli {

// Holds deployments to the source on the user's samples, and times them. Every other sample is held
// back from the search.
class Examiner {
 public:
  explicit Examiner(const Subject& subject);

  // Runs the source. How long `standard`, the default, takes decides how many samples the budget
  // allows, and how many requests a round of timing has.
  absl::Status Prepare(const Deployment& standard, std::vector<Trial> samples);

  const AccuracyLimit& limit() const { return limit_; }
  size_t search_size() const { return search_.samples.size(); }
  size_t held_back_size() const { return held_back_.samples.size(); }

  absl::StatusOr<std::vector<Deviation>> OnSearch(const Deployment& deployment) const;
  // For some of those, by their indices.
  absl::StatusOr<Deviation> OnSome(const Deployment& deployment,
                                   std::span<const size_t> indices) const;
  absl::StatusOr<Deviation> OnHeldBack(const Deployment& deployment) const;

  // The seconds for each request.
  absl::StatusOr<double> Time(const Deployment& deployment, size_t round) const;

 private:
  struct Set {
    absl::StatusOr<std::vector<Deviation>> Each(const Deployment& deployment) const;
    absl::StatusOr<Deviation> Worst(const Deployment& deployment) const;

    std::vector<Trial> samples;
    std::vector<NamedTensors> expected;
  };

  absl::StatusOr<std::vector<NamedTensors>> RunSource(const Deployment& standard,
                                                      std::span<const Trial> samples) const;
  absl::Status CheckCosineTells() const;

  const Subject& subject_;
  AccuracyLimit limit_;
  int clients_;
  int requests_ = 1;
  Set search_;
  Set held_back_;
};

}  // namespace kerf::cli
