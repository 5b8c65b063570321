#include "client/cli/verify/compare.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "client/cli/verify/arrays.h"

namespace kerf::cli {
namespace {

double DefaultTolerance(DType dtype) {
  if (!IsFloat(dtype)) return 0;
  return Info(dtype).bits > 16 ? 1e-3 : 1e-2;
}

bool IsAllNan(const Tensor& tensor) {
  return IsFloat(tensor.dtype) && Info(tensor.dtype).bits >= 16 && !tensor.bytes.empty() &&
         std::ranges::all_of(std::views::iota(int64_t{0}, CountOf(tensor)),
                             [&](int64_t i) { return std::isnan(ElementOf(tensor, i)); });
}

// The error and the verdict, which is empty if they agree.
std::pair<std::string, std::string> Judge(const Tensor& actual, const Tensor& expected,
                                          const AccuracyLimit& limit) {
  if (actual.type() != expected.type())
    return {"-", "it is " + Describe(actual.dtype, actual.dims)};
  const double error = RelativeError(actual, expected);
  if (IsFloat(expected.dtype) && limit.min_cosine) {
    const double cosine = Cosine(actual, expected);
    return {absl::StrFormat("%.1e, cosine %.5f", error, cosine),
            cosine >= *limit.min_cosine ? "" : absl::StrFormat("less than %g", *limit.min_cosine)};
  }
  const double allowed = IsFloat(expected.dtype) && limit.tolerance
                             ? *limit.tolerance
                             : DefaultTolerance(expected.dtype);
  return {absl::StrFormat("%.1e", error),
          error <= allowed ? "" : absl::StrFormat("more than %g", allowed)};
}

// Empty if they agree.
std::string FirstDifference(const absl::StatusOr<NamedTensors>& again, const NamedTensors& first,
                            std::optional<double> tolerance) {
  if (!again.ok()) return absl::StrCat("its second run fails: ", again.status().message());
  if (again->size() != first.size()) return "its second run has other outputs";
  for (size_t i = 0; i < first.size(); ++i) {
    const auto [error, fault] = Judge((*again)[i].second, first[i].second, {tolerance});
    if (!fault.empty())
      return absl::StrCat(Quote(first[i].first),
                          " differs between two runs: ", error == "-" ? fault : "by " + error);
  }
  return "";
}

}  // namespace

void DropUnsteady(const Results& again, std::optional<double> tolerance, Results& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string difference =
        expected[i].ok() ? FirstDifference(again[i], *expected[i], tolerance) : "";
    if (!difference.empty()) expected[i] = absl::FailedPreconditionError(difference);
  }
}

bool IsUnsteady(const absl::StatusOr<NamedTensors>& result) {
  return absl::IsFailedPrecondition(result.status());
}

Comparison Comparison::Of(const Trials& trials, const Results& actual, const Results& expected,
                          const AccuracyLimit& limit) {
  Comparison result{.rows = {{"SIZE", "OUTPUT", "SHAPE", "ERROR", "VERDICT"}}};
  const auto add = [&](std::vector<std::string> row, const std::string& fault) {
    result.agrees &= fault.empty();
    row.push_back(fault.empty() ? "ok" : "DIFFERS: " + fault);
    result.rows.push_back(std::move(row));
  };
  for (size_t i = 0; i < trials.runs.size(); ++i) {
    const std::string& size = trials.runs[i].size;
    if (!expected[i].ok()) {
      result.warnings.push_back(
          absl::StrCat("the ", size, " size is not checked, since the source ",
                       IsUnsteady(expected[i]) ? "does not agree with itself" : "fails",
                       " at it: ", expected[i].status().message()));
    } else if (!actual[i].ok()) {
      add({size, "-", "-", "-"}, absl::StrCat("it fails: ", actual[i].status().message()));
    } else if (!std::ranges::equal(std::views::keys(*actual[i]), std::views::keys(*expected[i]))) {
      add({size, "-", "-", "-"}, "it has other outputs");
    } else {
      for (size_t k = 0; k < expected[i]->size(); ++k) {
        const auto& [name, wanted] = (*expected[i])[k];
        const auto [error, fault] = Judge((*actual[i])[k].second, wanted, limit);
        add({size, name, Describe(wanted.dtype, wanted.dims), error}, fault);
        if (!IsAllNan(wanted)) continue;
        result.warnings.push_back(
            absl::StrCat("at the ", size, " size, the source's ", Quote(name),
                         " is all NaN, which proves little; give real inputs with --feed"));
      }
    }
  }
  return result;
}

}  // namespace kerf::cli
