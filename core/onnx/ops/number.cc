#include "core/onnx/ops/number.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kerf::onnx_ops {
namespace {

// Below this, doubles hold every integer, and sums and differences cannot overflow.
constexpr double kExactLimit = 0x1p52;

bool IsModest(const Dim& dim) {
  return std::abs(static_cast<double>(dim.offset())) < kExactLimit &&
         std::ranges::all_of(
             dim.terms(),
             [](const Dim::Term& term) {
               return static_cast<double>(term.coefficient) < kExactLimit;
             });
}

// `range`, narrowed to `exact` if that is usable.
Number With(const Number& range, const std::optional<Dim>& exact) {
  return exact && !exact->is_unknown() && IsModest(*exact) ? range.Named(*exact) : range;
}

template <typename Operation>
std::optional<Dim> Exactly(const Number& a, const Number& b, Operation operation) {
  const std::optional<Dim>& x = a.exact();
  const std::optional<Dim>& y = b.exact();
  if (!x || !y || !IsModest(*x) || !IsModest(*y)) return std::nullopt;
  return operation(*x, *y);
}

// The range of an operation whose extremes are at the corners.
template <typename Operation>
Number Corners(const Number& a, const Number& b, Operation operation) {
  const std::array corners = {operation(a.least(), b.least()), operation(a.least(), b.most()),
                              operation(a.most(), b.least()), operation(a.most(), b.most())};
  if (std::ranges::any_of(corners, [](double x) { return std::isnan(x); })) return {};
  return Number::Between(std::ranges::min(corners), std::ranges::max(corners));
}

Number Truth(bool certainly, bool certainly_not) {
  return Number::Between(certainly ? 1 : 0, certainly_not && !certainly ? 0 : 1);
}

}  // namespace

Number::Number(const Dim& exact) : least_(static_cast<double>(exact.offset())) {
  if (!exact.is_unknown()) exact_ = exact;
  if (exact.is_constant() || exact.bound() != kUnbounded)
    most_ = static_cast<double>(exact.bound());
}

Number Number::Between(double least, double most) {
  Number number;
  if (std::isnan(least) || std::isnan(most)) return number;
  if (least == most && std::abs(least) < kExactLimit && std::trunc(least) == least)
    return {static_cast<int64_t>(least)};
  // Past the limit a double may have been rounded the wrong way, so the range stays open there.
  if (least > -kExactLimit) number.least_ = std::min(least, kExactLimit / 2);
  if (most < kExactLimit) number.most_ = std::max(most, -kExactLimit / 2);
  return number;
}

std::optional<int64_t> Number::constant() const {
  if (exact_ && exact_->is_constant()) return exact_->offset();
  return std::nullopt;
}

int64_t Number::bound() const {
  return most_ >= kExactLimit ? kUnbounded : static_cast<int64_t>(std::max(most_, 0.0));
}

Number Number::Named(const Dim& exact) const {
  Number named(exact);
  if (exact.is_constant()) return named;
  named.least_ = std::max(named.least_, least_);
  named.most_ = std::min(named.most_, most_);
  return named;
}

Number Number::Map(double (*function)(double)) const {
  return Between(function(least_), function(most_));
}

Number operator+(const Number& a, const Number& b) {
  return With(Number::Between(a.least() + b.least(), a.most() + b.most()),
              Exactly(a, b, std::plus<>()));
}

Number operator-(const Number& a, const Number& b) {
  return With(Number::Between(a.least() - b.most(), a.most() - b.least()),
              Exactly(a, b, [](const Dim& x, const Dim& y) { return Subtract(x, y); }));
}

Number operator*(const Number& a, const Number& b) {
  const auto multiply = [](const Dim& x, const Dim& y) -> std::optional<Dim> {
    // A negative offset times a symbol would be a negative coefficient.
    if ((x.offset() < 0 && !y.is_constant()) || (y.offset() < 0 && !x.is_constant()))
      return std::nullopt;
    return x * y;
  };
  return With(Corners(a, b, [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; }),
              Exactly(a, b, multiply));
}

Number operator/(const Number& a, const Number& b) {
  const auto divide = [](const Dim& x, const Dim& y) {
    return x.offset() < 0 || y.offset() < 0 ? std::nullopt : Divide(x, y);
  };
  // A size that divides is not 0, or the result is no size.
  const Number divisor =
      b.exact() && b.least() == 0 && b.most() >= 1 ? Number::Between(1, b.most()) : b;
  if (divisor.least() <= 0 && divisor.most() >= 0) return {};
  return With(Corners(a, divisor, [](double x, double y) { return std::isinf(y) ? 0 : x / y; }),
              Exactly(a, b, divide));
}

Number Min(const Number& a, const Number& b) {
  if (AtMost(a, b).constant() == 1) return a;
  if (AtMost(b, a).constant() == 1) return b;
  return Number::Between(std::min(a.least(), b.least()), std::min(a.most(), b.most()));
}

Number Max(const Number& a, const Number& b) {
  if (AtMost(a, b).constant() == 1) return b;
  if (AtMost(b, a).constant() == 1) return a;
  return Number::Between(std::max(a.least(), b.least()), std::max(a.most(), b.most()));
}

Number Either(const Number& a, const Number& b) {
  return With(Number::Between(std::min(a.least(), b.least()), std::max(a.most(), b.most())),
              a.exact() == b.exact() ? a.exact() : std::nullopt);
}

Number Equal(const Number& a, const Number& b) {
  return Truth(a.exact() && a.exact() == b.exact(),
               AtMost(a, b).constant() == 0 || AtMost(b, a).constant() == 0);
}

Number AtMost(const Number& a, const Number& b) {
  if (a.constant() && b.constant()) return {a.constant() <= b.constant() ? 1 : 0};
  return Truth(a.most() <= b.least() || (b - a).least() >= 0,
               a.least() > b.most() || (a - b).least() > 0);
}

}  // namespace kerf::onnx_ops
