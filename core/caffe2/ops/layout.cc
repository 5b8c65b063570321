#include <algorithm>

#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

Ints ListedAxes(const Op& op) {
  const Ints all = Iota(0, op.rank(0));
  Ints axes = op.IntList("axes");
  if (axes.empty()) return {all.rbegin(), all.rend()};
  op.Require(axes.size() == all.size() && std::ranges::is_permutation(axes, all),
             "its axes are not a permutation of %d", op.rank(0));
  return axes;
}

Ints MoveChannels(const Op& op, bool to_back) {
  op.RequireRank(0, 3, kMaxRank);
  Ints axes = Iota(0, op.rank(0));
  std::rotate(axes.begin() + 1, to_back ? axes.begin() + 2 : axes.end() - 1, axes.end());
  return axes;
}

OpDef Transposition(const std::string& name, const std::function<Ints(const Op&)>& axes) {
  return {.name = name,
          .infer = [axes](const Op& op) -> Results {
            TensorType type{.dtype = op.dtype(0)};
            for (const int64_t axis : axes(op)) type.dims.push_back(op.dims(0)[axis]);
            return {type};
          },
          .lower = [axes](Lowering& op) { return op.Transpose(op.In(0), axes(op)); },
          .rows_independent = Always,
          .any_dtype = true};
}

// What Slice takes of one axis. In Caffe2 an end of -1 is the end, and -2 leaves out the last.
struct Span {
  bool whole() const { return start == 0 && end == -1; }

  int64_t start = 0;
  int64_t end = -1;
};

std::vector<Span> SpansOf(const Op& op) {
  const bool inputs = op.num_inputs() > 1;
  const Ints starts = inputs ? op.FixedElements(1) : op.IntList("starts");
  const Ints ends = inputs ? op.FixedElements(2) : op.IntList("ends");
  op.Require(starts.size() == ends.size() && std::ssize(starts) <= op.rank(0),
             "its starts and ends do not match the input's dimensions");
  std::vector<Span> spans(op.rank(0));
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const int64_t bound = op.dims(0)[axis].bound();
    spans[axis] = {starts[axis], ends[axis] >= bound ? -1 : ends[axis]};
  }
  return spans;
}

// The span's ends in a dimension of `size`.
std::pair<int64_t, int64_t> Resolve(const Op& op, const Span& span, int64_t size) {
  const auto index = [&](int64_t i) { return i < 0 ? size + 1 + i : std::min(i, size); };
  op.Require(index(span.start) >= 0 && index(span.end) >= index(span.start),
             "cannot slice from %d to %d in a dimension of %d", span.start, span.end, size);
  return {index(span.start), index(span.end)};
}

Results InferSlice(const Op& op) {
  const std::vector<Span> spans = SpansOf(op);
  Result result(op.type(0));
  for (int axis = 0; axis < op.rank(0); ++axis) {
    if (spans[axis].whole()) continue;
    Dim& dim = result.type.dims[axis];
    const auto [start, end] = Resolve(op, spans[axis], dim.bound());
    if (op.rank(0) == 1 && op.value(0).elements)
      result.elements = Range(op.Elements(0), start, end);
    // From the back to an index from the front, the most is taken of a shorter dimension.
    const bool shrinks = spans[axis].start < 0 && spans[axis].end >= 0;
    dim = dim.is_constant() ? Dim(end - start) : op.Unknown(shrinks ? end : end - start, axis);
  }
  if (op.rank(0) == 1 && spans[0].whole()) result.elements = op.value(0).elements;
  return {result};
}

Values LowerSlice(Lowering& op) {
  const auto in_onnx = [](int64_t i) { return i == -1 ? kUnbounded : i + (i < 0 ? 1 : 0); };
  const std::vector<Span> spans = SpansOf(op);
  ValueId result = op.In(0);
  for (int axis = 0; axis < op.rank(0); ++axis) {
    if (spans[axis].whole()) continue;
    result = op.Slice(result, axis, in_onnx(spans[axis].start), in_onnx(spans[axis].end));
  }
  return result;
}

Shape TileRepeats(const Op& op) {
  const auto setting = [&](int input, std::string_view argument) -> Dim {
    if (input >= op.num_inputs()) return op.Int(argument, input == 1 ? 1 : 0);
    op.Require(op.Elements(input).size() == 1, "%s is not one number", op.Show(input));
    return op.Elements(input)[0];
  };
  // Caffe2 ignores the axis argument beside an int64 count.
  const bool first_axis = op.num_inputs() == 2 && op.dtype(1) == DType::kInt64;
  const int64_t axis = op.Axis(first_axis ? 0 : op.Fixed(setting(2, "axis")), op.rank(0));
  return With(Shape(op.rank(0), 1), axis, setting(1, "tiles"));
}

// A count that varies is read from the input, since no other input's shape need show it.
ValueId RepeatsValue(Lowering& op, const Shape& repeats) {
  if (TensorType{.dims = repeats}.is_static()) return op.Sizes(repeats);
  const ValueId given = op.Cast(op.In(1), DType::kInt64);
  if (op.Elements(1).size() == repeats.size()) return given;
  std::vector<ValueId> parts;
  for (const Dim& count : repeats) parts.push_back(count.is_constant() ? op.List({1}) : given);
  return op.Emit("Concat", parts, {{"axis", 0}});
}

OpDef Tiling(const std::string& name, Arity inputs,
             const std::function<Shape(const Op&)>& repeats) {
  return {.name = name,
          .inputs = inputs,
          .infer = [repeats](const Op& op) -> Results {
            TensorType type = op.type(0);
            const Shape counts = repeats(op);
            op.Require(counts.size() == type.dims.size(), "needs a count for each dimension");
            for (size_t i = 0; i < counts.size(); ++i) {
              op.Require(counts[i].offset() >= 0, "has a negative count");
              type.dims[i] = type.dims[i] * counts[i];
            }
            return {type};
          },
          .lower =
              [repeats](Lowering& op) {
                return op.Emit("Tile", {op.In(0), RepeatsValue(op, repeats(op))});
              },
          .rows_independent = [repeats](const Op& op) { return repeats(op).at(0) == 1; },
          .any_dtype = true};
}

Results InferExpand(const Op& op) {
  Shape wanted = op.Elements(1);
  for (Dim& dim : wanted) {
    if (dim.is_constant() && dim.bound() <= 0) dim = 1;
  }
  Shape dims = op.Broadcast(op.dims(0), wanted, 0, 1);
  // Caffe2 expands to no fewer than one, so a size that can be 0 is not followed exactly.
  for (size_t i = 0; i < dims.size(); ++i) {
    if (!dims[i].is_constant()) dims[i] = op.Unknown(dims[i].bound(), static_cast<int>(i));
  }
  return {TensorType{op.dtype(0), dims}};
}

Values LowerExpand(Lowering& op) {
  const TensorType wanted{.dims = op.Elements(1)};
  const ValueId sizes = wanted.is_static() ? op.List(wanted.Bounds()) : op.In(1);
  return op.Emit("Expand", {op.In(0), op.Emit("Max", {sizes, op.Index(1)})});
}

}  // namespace

std::vector<OpDef> LayoutOps() {
  return {
      Transposition("Transpose", ListedAxes),
      Transposition("NCHW2NHWC", [](const Op& op) { return MoveChannels(op, /*to_back=*/true); }),
      Transposition("NHWC2NCHW", [](const Op& op) { return MoveChannels(op, /*to_back=*/false); }),
      Tiling("Tile", {1, 3}, TileRepeats),
      Tiling("NumpyTile", {2, 2}, [](const Op& op) { return op.Elements(1); }),
      {.name = "Slice",
       .inputs = {1, 3},
       .infer = InferSlice,
       .lower = LowerSlice,
       .rows_independent = [](const Op& op) { return SpansOf(op).at(0).whole(); },
       .any_dtype = true,
       .limits = "starts or ends that vary"},
      {.name = "Expand",
       .inputs = {2, 2},
       .infer = InferExpand,
       .lower = LowerExpand,
       .any_dtype = true},
  };
}

}  // namespace kerf::caffe2_ops
