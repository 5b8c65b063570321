#include "client/cli/tune/examiner.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/output.h"
#include "client/cli/tune/samples.h"

namespace kerf::cli {
namespace {

constexpr int kThroughputClients = 16;
constexpr double kRoundSeconds = 0.1;
constexpr int kMostRequests = 2000;
// With fewer, the worst that was held back says little of the worst to come.
constexpr size_t kEnoughSamples = 16;
// So many passes over all samples must fit into the budget.
constexpr double kPasses = 25;

// What kerf promises of float32: more error for a deep net.
AccuracyLimit Guarantee(const v1::Explanation& explanation) {
  constexpr int kDeepOps = 50;
  return {.tolerance = explanation.op_count() >= kDeepOps ? 1e-3 : 1e-4};
}

}  // namespace

Examiner::Examiner(const Subject& subject)
    : subject_(subject),
      limit_{subject.flags.tolerance, subject.flags.min_cosine},
      clients_(subject.flags.objective == "throughput" ? kThroughputClients : 1) {
  if (!limit_.tolerance && !limit_.min_cosine) limit_ = Guarantee(subject.plan.explanation());
}

absl::Status Examiner::Prepare(const Deployment& standard, std::vector<Trial> samples) {
  const absl::StatusOr<double> seconds = standard.Time(std::span(samples).first(2), 2, 1);
  if (!seconds.ok()) return Within("the samples do not run", seconds.status());
  const double round_seconds = clients_ > 1 ? 4 * kRoundSeconds : kRoundSeconds;
  const int least = clients_ > 1 ? 2 * clients_ : 1;
  requests_ = static_cast<int>(std::clamp<double>(round_seconds / *seconds, least, kMostRequests));
  const double affordable = subject_.flags.budget / kPasses / *seconds;
  const auto most =
      static_cast<size_t>(std::clamp<double>(affordable, kEnoughSamples, kMostSamples));
  if (samples.size() > most)
    PrintWarning(absl::StrCat("the budget allows ", most, " of the ", samples.size(), " samples"));
  for (const size_t index : SpreadOver(samples.size(), most))
    (search_size() == held_back_size() ? search_ : held_back_)
        .samples.push_back(std::move(samples[index]));
  if (samples.size() < kEnoughSamples && (subject_.flags.tolerance || subject_.flags.min_cosine)) {
    PrintWarning(absl::StrCat("the limit is checked on only ",
                              Count(std::ssize(held_back_.samples), "sample"),
                              ", so other inputs may well miss it"));
  }
  for (Set* set : {&search_, &held_back_}) {
    auto expected = RunSource(standard, set->samples);
    if (!expected.ok()) return Within("the samples do not run", expected.status());
    set->expected = *std::move(expected);
  }
  return CheckCosineTells();
}

absl::StatusOr<std::vector<NamedTensors>> Examiner::RunSource(
    const Deployment& standard, std::span<const Trial> samples) const {
  if (subject_.job.onnx) return subject_.RunOnHost(subject_.flags.net, samples);
  if (subject_.flags.caffe2_python.empty()) return standard.Run(samples);
  KERF_RETURN_IF_ERROR(WriteFile(subject_.folder / "source.pb", subject_.job.request.caffe2_net()));
  return subject_.RunOnHost(subject_.folder / "source.pb", samples);
}

absl::Status Examiner::CheckCosineTells() const {
  if (!limit_.min_cosine) return absl::OkStatus();
  for (size_t i = 0; i < search_.expected[0].size(); ++i) {
    const auto is_single = [&](const NamedTensors& outputs) {
      return i < outputs.size() && IsFloat(outputs[i].second.dtype) &&
             CountOf(outputs[i].second) == 1;
    };
    if (!std::ranges::all_of(search_.expected, is_single)) continue;
    return Invalid(
        "output %s is one number for each sample, whose cosine is 1 whatever its error; use "
        "--tolerance",
        Quote(search_.expected[0][i].first));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Deviation>> Examiner::Set::Each(const Deployment& deployment) const {
  KERF_ASSIGN_OR_RETURN(const std::vector<NamedTensors> actual, deployment.Run(samples));
  std::vector<Deviation> deviations(actual.size());
  std::ranges::transform(actual, expected, deviations.begin(), Deviation::Of);
  return deviations;
}

absl::StatusOr<Deviation> Examiner::Set::Worst(const Deployment& deployment) const {
  KERF_ASSIGN_OR_RETURN(const std::vector<Deviation> each, Each(deployment));
  Deviation worst;
  for (const Deviation& deviation : each) worst.Include(deviation);
  return worst;
}

absl::StatusOr<std::vector<Deviation>> Examiner::OnSearch(const Deployment& deployment) const {
  return search_.Each(deployment);
}

absl::StatusOr<Deviation> Examiner::OnSome(const Deployment& deployment,
                                           std::span<const size_t> indices) const {
  Set some;
  for (const size_t index : indices) {
    some.samples.push_back(search_.samples[index]);
    some.expected.push_back(search_.expected[index]);
  }
  return some.Worst(deployment);
}

absl::StatusOr<Deviation> Examiner::OnHeldBack(const Deployment& deployment) const {
  return held_back_.Worst(deployment);
}

absl::StatusOr<double> Examiner::Time(const Deployment& deployment, size_t round) const {
  constexpr size_t kMostDistinct = 32;
  const size_t count = std::min({static_cast<size_t>(requests_), search_size(), kMostDistinct});
  const size_t first = round % (search_size() / count) * count;
  return deployment.Time(std::span(search_.samples).subspan(first, count), requests_, clients_);
}

}  // namespace kerf::cli
