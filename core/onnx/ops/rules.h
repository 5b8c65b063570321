#pragma once

#include "core/onnx/ops/op.h"

// What kerf adds to libonnx's inference, by op of the default domain.
namespace kerf::onnx_ops {

// These give sizes or bounds where libonnx leaves a symbolic dimension unknown.
const Rules& ShapeRules();

// When sizes must be proven, these then take back those on which ONNX Runtime's kernels and the
// inference are known to disagree.
const Rules& DoubtRules();

// These run last, and say what the elements of a small output are.
const Rules& ElementRules();

// How many of the op's first inputs can only make its outputs larger by growing, so that inference
// at their bounds gives the outputs' bounds.
size_t MonotoneInputs(const Node& node);

// A Slice op's walk along one axis.
struct Stride {
  int64_t axis = 0;
  Number start;
  Number end;
  Number step;
};
std::vector<Stride> StridesOf(const Op& slice);

// The index of a walk's first element, and how many it visits.
struct Walk {
  int64_t first = 0;
  int64_t count = 0;
};
Walk WalkOf(int64_t size, int64_t start, int64_t end, int64_t step);

}  // namespace kerf::onnx_ops
