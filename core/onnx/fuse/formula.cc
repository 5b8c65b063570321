#include "core/onnx/fuse/formula.h"

#include "core/onnx/ops/op.h"

namespace kerf::fuse {
namespace {

constexpr int64_t kLargestConstant = int64_t{1} << 40;
constexpr int64_t kLargestFactor = 16;

int64_t Within(int64_t limit, int64_t number) {
  onnx_ops::Op::Require(number >= -limit && number <= limit);
  return number;
}

}  // namespace

Formula::Formula(int64_t constant) : constant_(Within(kLargestConstant, constant)) {}

const Unknown* Formula::Find(Unknown::Kind kind) const {
  for (const auto& [unknown, factor] : factors_) {
    if (unknown.kind == kind) return &unknown;
  }
  return nullptr;
}

Formula Formula::Plus(const Formula& other, int64_t sign) const {
  Formula sum(constant_ + (sign * other.constant_));
  sum.factors_ = factors_;
  for (const auto& [unknown, factor] : other.factors_) {
    sum.factors_[unknown] += sign * factor;
    if (Within(kLargestFactor, sum.factors_[unknown]) == 0) sum.factors_.erase(unknown);
  }
  return sum;
}

}  // namespace kerf::fuse
