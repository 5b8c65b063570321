#include "client/cli/tune/candidate.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "client/cli/link/tuned.h"
#include "client/cli/output.h"
#include "core/ir/precision.h"

namespace kerf::cli {
namespace {

using Backend = v1::ListBackendsResponse::Backend;
using Tunings = std::vector<v1::Tuning>;

constexpr std::string_view kExact = Info(Precision::kFloat32).name;

double Median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return (numbers[numbers.size() / 2] + numbers[(numbers.size() - 1) / 2]) / 2;
}

Tunings DefaultsOf(const v1::Report& plan) {
  Tunings tunings;
  for (const v1::Report::Partition& partition : plan.partitions()) {
    v1::Tuning& tuning = tunings.emplace_back();
    tuning.set_cut(partition.cut());
    tuning.set_backend(partition.backend());
    tuning.set_precision(kExact);
  }
  return tunings;
}

absl::Status Try(const Subject& subject, const Tunings& tunings) {
  v1::TransformRequest request = subject.job.request;
  request.set_goal(v1::GOAL_EXPLAIN);
  request.mutable_tunings()->Assign(tunings.begin(), tunings.end());
  return subject.client.Transform(request).status();
}

// Gives the engine each partition that it takes.
absl::StatusOr<Candidate> InFloat32(const Subject& subject, const std::string& engine) {
  Candidate candidate{engine, std::string(kExact), DefaultsOf(subject.plan)};
  Tunings all = candidate.tunings;
  for (v1::Tuning& tuning : all) tuning.set_backend(engine);
  absl::Status answer = Try(subject, all);
  if (answer.ok()) candidate.tunings = all;
  for (size_t i = 0; i < all.size() && all.size() > 1 && absl::IsUnimplemented(answer); ++i) {
    Tunings more = candidate.tunings;
    more[i] = all[i];
    if (Try(subject, more).ok()) candidate.tunings = more;
  }
  if (!answer.ok() && !absl::IsUnimplemented(answer)) return answer;
  if (std::ranges::count(candidate.tunings, engine, &v1::Tuning::backend) == 0)
    candidate.fault = answer.message();
  return candidate;
}

// Nothing if no weight would change.
std::optional<Candidate> Lowered(const v1::Report& plan, const Candidate& exact,
                                 const std::string& precision) {
  Candidate candidate{exact.engine, precision, exact.tunings};
  bool changes = false;
  for (int i = 0; i < plan.partitions_size(); ++i) {
    v1::Tuning tuning = exact.tunings[i];
    tuning.set_precision(precision);
    const auto lowers = std::bind_front(Lowers, std::cref(tuning));
    if (tuning.backend() != exact.engine ||
        std::ranges::none_of(plan.partitions(i).operands(), lowers))
      continue;
    candidate.tunings[i] = tuning;
    changes = true;
  }
  return changes ? std::optional(std::move(candidate)) : std::nullopt;
}

void AddLowered(const v1::Report& plan, const Candidate& exact, const Backend& backend,
                std::vector<Candidate>& candidates) {
  const auto offers = [&](Precision precision) {
    return std::ranges::count(backend.precisions(), Info(precision).name) > 0;
  };
  const std::string rows(Info(Precision::kRows8).name);
  std::optional<Candidate> tables =
      offers(Precision::kRows8) ? Lowered(plan, exact, rows) : std::nullopt;
  const bool has_tables = tables.has_value();
  if (tables) candidates.push_back(*std::move(tables));
  for (const std::string& precision : backend.precisions()) {
    // Where both are offered, they are as fast as each other.
    const bool is_outdone =
        precision == Info(Precision::kInt8Reduced).name && offers(Precision::kInt8);
    std::optional<Candidate> products = Lowered(plan, exact, precision);
    if (precision == rows || is_outdone || !products) continue;
    candidates.push_back(*std::move(products));
    if (auto both =
            has_tables ? Lowered(plan, exact, absl::StrCat(precision, "+", rows)) : std::nullopt)
      candidates.push_back(*std::move(both));
  }
}

}  // namespace

int Candidate::ExactOps() const {
  int count = 0;
  for (const v1::Tuning& tuning : tunings) count += tuning.exact_weights_size();
  return count;
}

double Candidate::Seconds() const { return Median(rounds); }

bool Lowers(const v1::Tuning& tuning, const v1::Report::Operand& operand) {
  const std::vector<std::string> names = absl::StrSplit(tuning.precision(), '+');
  return std::ranges::find_first_of(names, operand.precisions()) != names.end();
}

bool IsClearlyFaster(const std::vector<double>& rounds, const std::vector<double>& other_rounds) {
  constexpr double kLeastGain = 1.03;
  std::vector<double> gains(std::min(rounds.size(), other_rounds.size()));
  for (size_t i = 0; i < gains.size(); ++i) gains[i] = other_rounds[i] / rounds[i];
  const int64_t losses = std::ranges::count_if(gains, [](double gain) { return gain <= 1; });
  return gains.size() >= 3 && Median(gains) > kLeastGain && losses <= std::ssize(gains) / 5;
}

absl::StatusOr<std::vector<Candidate>> ListCandidates(const Subject& subject,
                                                      const v1::ListBackendsResponse& backends) {
  const Flags& flags = subject.flags;
  const Tunings defaults = DefaultsOf(subject.plan);
  std::vector<Candidate> exact;
  exact.push_back({defaults[0].backend(), std::string(kExact), defaults});
  std::vector<Candidate> lowered;
  for (const Backend& backend : backends.backends()) {
    const bool is_default = std::ranges::count(defaults, backend.name(), &v1::Tuning::backend) > 0;
    if (flags.link && !IsLinkable(backend.version())) {
      if (is_default)
        return Invalid("--link cannot start from backend %s; name ONNX Runtime's with --backend",
                       backend.name());
      continue;
    }
    if (!flags.backend.empty() && backend.name() != flags.backend) continue;
    KERF_ASSIGN_OR_RETURN(Candidate candidate, InFloat32(subject, backend.name()));
    if (candidate.fault.empty() && (flags.tolerance || flags.min_cosine))
      AddLowered(subject.plan, candidate, backend, lowered);
    const bool moves = !std::ranges::equal(candidate.tunings, defaults, {}, &v1::Tuning::backend,
                                           &v1::Tuning::backend);
    if (moves || !candidate.fault.empty()) exact.push_back(std::move(candidate));
  }
  std::ranges::move(lowered, std::back_inserter(exact));
  return exact;
}

}  // namespace kerf::cli
