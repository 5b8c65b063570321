#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/cli/deploy.h"
#include "client/cli/verify/host.h"

namespace kerf::cli {

// What all candidates of one `kerf tune` share. It must outlive them.
struct Subject {
  // Whether one call runs the whole net, so that no host is needed.
  bool IsOneCall(const Trial& sample) const;
  // The net in its own runtime, on a stock host.
  absl::StatusOr<std::vector<NamedTensors>> RunOnHost(const std::filesystem::path& net,
                                                      std::span<const Trial> samples) const;

  const Flags& flags;
  const Job& job;
  const Client& client;
  // Of GOAL_EXPLAIN, without a recipe.
  const v1::Report& plan;
  const std::filesystem::path& folder;
};

// A candidate in the server, under a name of its own, for as long as this lives.
class Deployment {
 public:
  static absl::StatusOr<std::unique_ptr<Deployment>> Of(const Subject& subject,
                                                        std::span<const v1::Tuning> tunings);

  // The net's outputs for each.
  absl::StatusOr<std::vector<NamedTensors>> Run(std::span<const Trial> samples) const;
  // The seconds for each of so many requests, which go round `samples`.
  absl::StatusOr<double> Time(std::span<const Trial> samples, int requests, int clients) const;
  absl::StatusOr<int64_t> MemoryBytes() const;

 private:
  explicit Deployment(const Subject& subject) : subject_(subject), model_(subject.client, "tune") {}

  absl::Status Call(const Trial& sample, const std::function<void(const TensorView&)>& sink) const;

  const Subject& subject_;
  ScratchModel model_;
  std::unique_ptr<TemporaryFolder> folder_;
  std::filesystem::path net_;
};

}  // namespace kerf::cli
