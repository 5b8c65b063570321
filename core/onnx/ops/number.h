#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "core/ir/dim.h"

namespace kerf::onnx_ops {

// What is known of one element of a small tensor: a range that holds it in every run and, if there
// is one, its exact value in terms of sizes.
class Number {
 public:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  // Any number.
  Number() = default;
  // NOLINTBEGIN(google-explicit-constructor): rules compute with sizes and integers throughout.
  Number(const Dim& exact);
  Number(int64_t exact) : Number(Dim(exact)) {}
  // NOLINTEND(google-explicit-constructor)
  static Number Between(double least, double most);

  const std::optional<Dim>& exact() const { return exact_; }
  std::optional<int64_t> constant() const;
  double least() const { return least_; }
  double most() const { return most_; }
  // The most that it can be as a size.
  int64_t bound() const;

  // The same range, with an exact value.
  Number Named(const Dim& exact) const;
  // `function` must not decrease.
  Number Map(double (*function)(double)) const;
  // For a rounding function, which leaves an exact value as it is.
  Number Rounded(double (*round)(double)) const { return exact_ ? *this : Map(round); }

 private:
  std::optional<Dim> exact_;
  double least_ = -kInfinity;
  double most_ = kInfinity;
};

Number operator+(const Number& a, const Number& b);
Number operator-(const Number& a, const Number& b);
Number operator*(const Number& a, const Number& b);
// Without rounding.
Number operator/(const Number& a, const Number& b);
Number Min(const Number& a, const Number& b);
Number Max(const Number& a, const Number& b);
// One of the two.
Number Either(const Number& a, const Number& b);

// These give 1, 0, or either.
Number Equal(const Number& a, const Number& b);
Number AtMost(const Number& a, const Number& b);

}  // namespace kerf::onnx_ops
