#include "client/cli/tune/search.h"

#include <algorithm>
#include <iostream>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/tune/blame.h"
#include "client/cli/tune/examiner.h"

namespace kerf::cli {
namespace {

// The search's samples may use only so much of the limit, since unseen ones will have worse cases.
constexpr double kMargin = 0.7;
constexpr int kFirstRounds = 3;
constexpr int kFinalRounds = 15;
// For one candidate that misses the limit.
constexpr int kMostProbes = 24;
constexpr int kMostAttempts = 4;
constexpr size_t kProbeSamples = 4;

constexpr const char* kMissesLimit = "misses the limit";
constexpr const char* kOutOfTime = "not tried within the budget";

// A weight that a candidate lowers.
struct Suspect {
  int partition;
  const v1::Report::Operand* operand;
};

// The same op of each layer tends to be as sensitive, and their names differ only in numbers.
std::vector<Suspect> SuspectsOf(const Candidate& candidate, const v1::Report& plan) {
  std::vector<Suspect> suspects;
  for (int i = 0; i < plan.partitions_size(); ++i) {
    for (const v1::Report::Operand& operand : plan.partitions(i).operands()) {
      if (Lowers(candidate.tunings[i], operand)) suspects.push_back({i, &operand});
    }
  }
  std::ranges::stable_sort(suspects, {}, [](const Suspect& suspect) {
    std::string role = suspect.operand->op_name();
    std::erase_if(role, absl::ascii_isdigit);
    return std::pair(suspect.operand->bytes(), role);
  });
  return suspects;
}

std::vector<v1::Tuning> WithExact(std::vector<v1::Tuning> tunings,
                                  std::span<const Suspect> suspects,
                                  const std::function<bool(int)>& is_exact) {
  for (int i = 0; i < std::ssize(suspects); ++i) {
    if (is_exact(i))
      tunings[suspects[i].partition].add_exact_weights(suspects[i].operand->weight());
  }
  return tunings;
}

class Searcher {
 public:
  Searcher(const Subject& subject, std::vector<Candidate> candidates, const Stopwatch& clock)
      : subject_(subject), clock_(clock), candidates_(std::move(candidates)), examiner_(subject) {}

  absl::StatusOr<SearchResult> Run(std::vector<Trial> samples) && {
    KERF_RETURN_IF_ERROR(Start(std::move(samples)));
    // With those that miss the limit: what each of the search's samples uses of it.
    std::vector<std::pair<size_t, std::vector<double>>> missing;
    for (size_t i = 1; i < candidates_.size(); ++i) {
      Candidate& candidate = candidates_[i];
      if (candidate.fault.empty() && !HasTimeFor(longest_trial_)) candidate.fault = kOutOfTime;
      if (!candidate.fault.empty()) continue;
      KERF_ASSIGN_OR_RETURN(std::vector<double> shares, Try(candidate));
      if (!shares.empty() && !candidate.passes() && IsLowered(candidate.precision))
        missing.emplace_back(i, std::move(shares));
    }
    std::ranges::sort(missing, {},
                      [&](const auto& entry) { return candidates_[entry.first].Seconds(); });
    for (const auto& [index, shares] : missing) KERF_RETURN_IF_ERROR(LeaveOpsExact(index, shares));
    KERF_RETURN_IF_ERROR(Race());
    const size_t winner = Winner();
    if (was_cut_short_)
      PrintWarning("the budget cut the search short; a larger --budget may find more");
    return SearchResult{std::move(candidates_), winner, examiner_.search_size(),
                        examiner_.held_back_size()};
  }

 private:
  void Say(const std::string& activity) const {
    Progress::EraseLine();
    std::cerr << absl::StrFormat("kerf: [%3.0f s] %s\n", clock_.seconds(), Printable(activity));
  }

  // Leaves enough for the first rounds of the race.
  bool HasTimeFor(double seconds) {
    double reserve = 0;
    for (const Candidate& candidate : candidates_)
      reserve += candidate.passes() ? 5 * longest_round_ : 0;
    const bool has = clock_.seconds() + seconds + reserve <= subject_.flags.budget;
    was_cut_short_ |= !has;
    return has;
  }

  absl::Status Start(std::vector<Trial> samples) {
    Candidate& first = candidates_[0];
    Say("compiling the default, " + first.Name() + ", and running the source");
    const Stopwatch watch;
    KERF_ASSIGN_OR_RETURN(first.deployment, Deployment::Of(subject_, first.tunings));
    const double compile_seconds = watch.seconds();
    KERF_RETURN_IF_ERROR(examiner_.Prepare(*first.deployment, std::move(samples)));
    const Stopwatch trial;
    KERF_RETURN_IF_ERROR(Examine(first).status());
    longest_trial_ = compile_seconds + trial.seconds();
    if (first.passes()) return absl::OkStatus();
    return Error(absl::StatusCode::kFailedPrecondition,
                 "even the default, %s, differs from the source by %.1e, with a cosine of %.6f; "
                 "the net may have random ops, or the limit is too tight",
                 first.Name(), first.deviation.value_or(Deviation()).error,
                 first.deviation.value_or(Deviation()).cosine);
  }

  // Returns what Examine does, or nothing for a candidate that does not compile or run.
  absl::StatusOr<std::vector<double>> Try(Candidate& candidate) {
    const int exact = candidate.ExactOps();
    Say("trying " + candidate.Name() + (exact > 0 ? " with " + Count(exact, "op") + " exact" : ""));
    const Stopwatch watch;
    absl::StatusOr<std::vector<double>> shares = Examine(candidate);
    longest_trial_ = std::max(longest_trial_, watch.seconds());
    if (absl::IsUnavailable(shares.status())) return shares;
    if (!shares.ok()) {
      candidate.fault = absl::StrCat("fails: ", shares.status().message());
      candidate.rounds.clear();
    }
    if (!candidate.passes()) candidate.deployment = nullptr;
    return shares.value_or(std::vector<double>());
  }

  // Returns the share of the limit that each of the search's samples uses.
  absl::StatusOr<std::vector<double>> Examine(Candidate& candidate) {
    if (!candidate.deployment) {
      KERF_ASSIGN_OR_RETURN(candidate.deployment, Deployment::Of(subject_, candidate.tunings));
    }
    KERF_ASSIGN_OR_RETURN(const std::vector<Deviation> each,
                          examiner_.OnSearch(*candidate.deployment));
    std::vector<double> shares;
    Deviation& worst = candidate.deviation.emplace();
    for (const Deviation& deviation : each) {
      worst.Include(deviation);
      shares.push_back(deviation.ShareOf(examiner_.limit()));
    }
    if (const double share = worst.ShareOf(examiner_.limit());
        share > (IsLowered(candidate.precision) ? kMargin : 1)) {
      candidate.fault = share > 1 ? kMissesLimit : "too close to the limit";
    } else {
      KERF_ASSIGN_OR_RETURN(worst, examiner_.OnHeldBack(*candidate.deployment));
      if (worst.ShareOf(examiner_.limit()) > 1)
        candidate.fault = absl::StrCat(kMissesLimit, " on the samples held back");
    }
    for (int round = 0; round < kFirstRounds; ++round) KERF_RETURN_IF_ERROR(TimeRound(candidate));
    KERF_ASSIGN_OR_RETURN(candidate.memory_bytes, candidate.deployment->MemoryBytes());
    return shares;
  }

  absl::Status TimeRound(Candidate& candidate) {
    const Stopwatch watch;
    KERF_ASSIGN_OR_RETURN(const double seconds,
                          examiner_.Time(*candidate.deployment, candidate.rounds.size()));
    candidate.rounds.push_back(seconds);
    longest_round_ = std::max(longest_round_, watch.seconds());
    return absl::OkStatus();
  }

  double BestSeconds() const {
    double best = candidates_[0].Seconds();
    for (const Candidate& candidate : candidates_)
      best = candidate.passes() ? std::min(best, candidate.Seconds()) : best;
    return best;
  }

  // Its first rounds are few, and a slow spell of the machine must not end the search.
  bool MayWin(const Candidate& candidate) const {
    return std::ranges::min(candidate.rounds) < BestSeconds();
  }

  // Another engine or a lower precision must gain clearly. Among lower ones, the time decides.
  size_t Winner() const {
    size_t exact = 0;
    for (size_t i = 1; i < candidates_.size(); ++i) {
      const Candidate& candidate = candidates_[i];
      if (candidate.passes() && !IsLowered(candidate.precision) &&
          IsClearlyFaster(candidate.rounds, candidates_[exact].rounds))
        exact = i;
    }
    size_t winner = exact;
    for (size_t i = 1; i < candidates_.size(); ++i) {
      const Candidate& candidate = candidates_[i];
      if (candidate.passes() && IsClearlyFaster(candidate.rounds, candidates_[exact].rounds) &&
          candidate.Seconds() < candidates_[winner].Seconds())
        winner = i;
    }
    return winner;
  }

  // Adds a candidate, if leaving ops of the one at `index` exact keeps the limit.
  absl::Status LeaveOpsExact(size_t index, const std::vector<double>& shares) {
    const Candidate& fast = candidates_[index];
    const std::vector<Suspect> suspects = SuspectsOf(fast, subject_.plan);
    if (suspects.size() < 2 || !MayWin(fast) || !HasTimeFor(2 * longest_trial_))
      return absl::OkStatus();
    Say("finding the ops that cause most of the error of " + fast.Name());
    std::vector<size_t> worst(shares.size());
    std::iota(worst.begin(), worst.end(), 0);
    std::ranges::stable_sort(worst, std::greater(), [&](size_t i) { return shares[i]; });
    worst.resize(std::min(worst.size(), kProbeSamples));
    std::vector<double> costs;
    costs.reserve(suspects.size());
    for (const Suspect& suspect : suspects)
      costs.push_back(static_cast<double>(suspect.operand->bytes()));
    Blame blame(costs, shares[worst[0]]);
    int probes = 0;
    const auto measure = [&](std::span<const int> lowered) -> absl::StatusOr<double> {
      ++probes;
      const auto is_exact = [&](int i) { return !std::ranges::binary_search(lowered, i); };
      KERF_ASSIGN_OR_RETURN(const auto probe,
                            Deployment::Of(subject_, WithExact(fast.tunings, suspects, is_exact)));
      KERF_ASSIGN_OR_RETURN(const Deviation deviation, examiner_.OnSome(*probe, worst));
      return deviation.ShareOf(examiner_.limit());
    };
    double target = 0.9 * std::min(kMargin, shares[worst[0]]);
    for (int attempt = 0; attempt < kMostAttempts && HasTimeFor(longest_trial_); ++attempt) {
      for (bool more = true; more && probes < kMostProbes && HasTimeFor(2 * longest_trial_);) {
        KERF_ASSIGN_OR_RETURN(more, blame.Refine(target, measure));
      }
      const std::vector<int> culprits = blame.Culprits(target);
      if (culprits.size() == suspects.size()) break;
      const auto is_culprit = [&](int i) { return std::ranges::binary_search(culprits, i); };
      Candidate mixed{fast.engine, fast.precision, WithExact(fast.tunings, suspects, is_culprit)};
      KERF_ASSIGN_OR_RETURN(const std::vector<double> left, Try(mixed));
      if (mixed.passes()) {
        candidates_.push_back(std::move(mixed));
        break;
      }
      // More exact ops would only make it slower.
      if (left.empty() || !MayWin(mixed)) break;
      target *= std::min(0.75, kMargin / std::ranges::max(left));
    }
    return absl::OkStatus();
  }

  // Candidates take turns, so that a slow spell of the machine hits them alike.
  absl::Status Race() {
    std::vector<Candidate*> field;
    for (Candidate& candidate : candidates_) {
      if (candidate.passes()) field.push_back(&candidate);
    }
    if (field.size() < 2) return absl::OkStatus();
    Say("timing the " + Count(std::ssize(field), "candidate") + " within the limit");
    for (Candidate* candidate : field) candidate->rounds.clear();
    double seconds = 0;
    for (int round = 0; round < kFinalRounds; ++round) {
      if (round >= kFirstRounds && clock_.seconds() + (2 * seconds) > subject_.flags.budget) break;
      const Stopwatch watch;
      for (Candidate* candidate : field) KERF_RETURN_IF_ERROR(TimeRound(*candidate));
      std::ranges::reverse(field);
      seconds = watch.seconds();
    }
    return absl::OkStatus();
  }

  const Subject& subject_;
  const Stopwatch& clock_;
  std::vector<Candidate> candidates_;
  Examiner examiner_;
  // In seconds, so far.
  double longest_trial_ = 0;
  double longest_round_ = 0;
  bool was_cut_short_ = false;
};

}  // namespace

absl::StatusOr<SearchResult> Search(const Subject& subject, std::vector<Candidate> candidates,
                                    std::vector<Trial> samples, const Stopwatch& clock) {
  return Searcher(subject, std::move(candidates), clock).Run(std::move(samples));
}

}  // namespace kerf::cli
