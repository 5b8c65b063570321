#pragma once

#include "core/caffe2/ops/op_def.h"

// A list of elements in segments, one for each row, which a vector of lengths describes.
namespace kerf::caffe2_ops {

// For each of the `count` elements, an int64 vector of one, the int64 index of its segment. If the
// lengths do not add up to `count`, some index is out of range.
ValueId SegmentIds(Lowering& op, int lengths, ValueId count);
// The same for lengths that are a value of int64, and their number as a vector of one.
ValueId SegmentIdsOf(Lowering& op, ValueId lengths, ValueId segments, ValueId count);

// The int64 index at which each segment starts.
ValueId SegmentStarts(Lowering& op, int lengths);

// For each element, its int64 index within its segment.
ValueId PositionsInSegments(Lowering& op, int lengths, ValueId count);

// Writes the rows of the matrix `rows` into those of `target` that the int64 vector `at` names.
// `reduction` is "add", or "none" to let the last one win.
ValueId ScatterRows(Lowering& op, ValueId target, ValueId at, ValueId rows,
                    const std::string& reduction);

// Inputs that are a list or its lengths, whatever their hints' sizes suggest.
Expectation ExpectList(int input, DType dtype);
// A list whose type the op does not determine.
Expectation ExpectValues(int input);
Expectation ExpectLengths(int input);

}  // namespace kerf::caffe2_ops
