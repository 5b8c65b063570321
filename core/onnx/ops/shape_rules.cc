#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/onnx/ops/rules.h"

namespace kerf::onnx_ops {
namespace {

// The sizes of a sequence's tensors that may differ from one to the next.
constexpr std::string_view kEachPrefix = "each";

Shape SizesOf(const Op& op, const Numbers& numbers) {
  Shape dims;
  for (const Number& number : numbers) dims.push_back(op.symbols().SizeOf(number));
  return dims;
}

Number RoundedUp(const Number& number) { return number.Rounded(std::ceil); }

void Broadcasting(const Op& op) {
  Shape dims;
  for (size_t i = 0; i < op.num_inputs(); ++i) dims = op.symbols().Broadcast(dims, op.dims(i));
  op.Refine(dims);
}

template <size_t kSecond>
void MatMul(const Op& op) {
  const Shape& a = op.dims(0);
  const Shape& b = op.dims(kSecond);
  Op::Require(a.size() >= 2 && b.size() >= 2);
  Shape dims = op.symbols().Broadcast(Shape(a.begin(), a.end() - 2), Shape(b.begin(), b.end() - 2));
  dims.insert(dims.end(), {a[a.size() - 2], b.back()});
  op.Refine(dims);
}

void Expand(const Op& op) {
  op.Refine(op.symbols().Broadcast(op.dims(0), SizesOf(op, op.numbers(1))));
}

void ConstantOfShape(const Op& op) { op.Refine(SizesOf(op, op.numbers(0))); }

// What is left of `total` elements for the -1 of a Reshape.
Dim Remainder(const Op& op, Dim total, const Shape& others) {
  if (const std::optional<Dim> quotient = Divide(total, Product(others))) return *quotient;
  Number inexact = 1;
  bool exact = true;
  for (const Dim& dim : others) {
    if (const std::optional<Dim> quotient = dim.is_unknown() ? std::nullopt : Divide(total, dim)) {
      total = *quotient;
    } else {
      exact = false;
      inexact = inexact * std::max<int64_t>(dim.offset(), 1);
    }
  }
  return exact ? total : op.symbols().Fresh((Number(total) / inexact).bound());
}

// Whether `size` can be 0 at run time, and then stands for another size of the input.
bool MayCopyAnother(const Number& size, const std::optional<Shape>& input, size_t axis) {
  return size.least() == 0 && (!input || (axis < input->size() && size.exact() != (*input)[axis]));
}

Dim SizeOrAtMost(const Op& op, const Number& size, int64_t most) {
  const bool known = size.least() >= 0 && (size.exact() || size.least() > 0);
  return known ? op.symbols().SizeOf(size) : op.symbols().Fresh(most);
}

// A size that is 0 at run time copies the input's instead. That is expected of empty tensors only,
// which stay empty whatever their other sizes are.
void Reshape(const Op& op) {
  const Numbers wanted = Op::Known(op.List("shape", 1));
  const std::optional<Shape>& input = op.in(0).type.dims;
  const Dim total = input ? Product(*input) : Dim::Unknown();
  const bool proving = op.symbols().proving;
  // The other sizes of an empty tensor can be anything.
  const bool may_be_empty = proving ? total.offset() == 0 : total == 0;
  const int64_t most = total.is_unknown() || may_be_empty ? kUnbounded : total.bound();
  const bool zero_copies = op.Int("allowzero", 0) == 0;
  Shape dims;
  std::optional<size_t> open;
  for (const Number& size : wanted) {
    if (size.constant() == -1) {
      open = dims.size();
      dims.emplace_back(1);
    } else if (size.constant() == 0 && zero_copies) {
      dims.push_back(input ? input->at(dims.size()) : Dim::Unknown());
    } else if (proving && zero_copies && MayCopyAnother(size, input, dims.size())) {
      const int64_t copied = input ? (*input)[dims.size()].bound() : kUnbounded;
      dims.push_back(op.symbols().Fresh(std::max(size.bound(), copied)));
    } else {
      dims.push_back(SizeOrAtMost(op, size, most));
    }
  }
  if (open) dims[*open] = total.is_unknown() ? total : Remainder(op, total, dims);
  op.Refine(dims);
}

void Flatten(const Op& op) {
  const std::span dims(op.dims(0));
  const int64_t given = op.Int("axis", 1);
  const int64_t axis = given == op.rank(0) ? given : Op::Axis(given, op.rank(0));
  op.Refine({Product(dims.first(axis)), Product(dims.subspan(axis))});
}

void Concat(const Op& op) {
  const int64_t axis = Op::Axis(op.Int("axis", 1), op.rank(0));
  Dim sum;
  Dim bounds;
  for (size_t i = 0; i < op.num_inputs(); ++i) {
    sum = sum + op.dims(i).at(axis);
    bounds = bounds + op.dims(i).at(axis).bound();
  }
  op.Refine(With(op.dims(0), axis, sum.is_unknown() ? op.symbols().Fresh(bounds.bound()) : sum));
}

void Split(const Op& op) {
  const int64_t axis = Op::Axis(op.Int("axis", 0), op.rank(0));
  const Dim& whole = op.dims(0)[axis];
  const std::optional<Numbers> sizes = op.List("split", 1);
  const Number even = RoundedUp(Number(whole) / static_cast<int64_t>(op.num_outputs()));
  for (size_t i = 0; i < op.num_outputs(); ++i) {
    op.Refine(With(op.dims(0), axis, op.symbols().SizeOf(sizes ? Min(sizes->at(i), whole) : even)),
              i);
  }
}

Dim SlicedSize(const Op& op, const Dim& size, const Stride& stride) {
  const std::optional<int64_t> start = stride.start.constant();
  const std::optional<int64_t> end = stride.end.constant();
  const std::optional<int64_t> step = stride.step.constant();
  if (size.is_constant() && start && end && step)
    return WalkOf(size.bound(), *start, *end, *step).count;
  if (!step || *step <= 0) return op.symbols().Fresh(size.bound());
  const auto position = [&](const Number& index) {
    if (index.least() >= 0) return index;
    return index.most() < 0 ? Max(size + index, 0) : Number::Between(0, Number(size).most());
  };
  // Exporters write the largest integer for "to the end".
  const bool to_end = stride.end.least() >= std::numeric_limits<int32_t>::max() &&
                      (size.bound() == kUnbounded || end >= size.bound());
  const Number last = to_end ? size : Min(position(stride.end), size);
  Number span = last - position(stride.start);
  const bool counts_back = stride.start.most() < 0;
  if (counts_back && !span.exact()) span = Min(span, Number(0) - stride.start);
  if (!counts_back && !span.exact() && stride.end.least() >= 0 && stride.start.least() >= 0) {
    span = Number::Between(0, std::min(span.most(), (stride.end - stride.start).most()));
  }
  const Number count = RoundedUp(span / *step);
  const std::optional<Dim>& from = stride.start.exact();
  const std::optional<Dim>& to = stride.end.exact();
  if (count.exact() || !from || !to) return op.symbols().SizeOf(count);
  return op.symbols().Derived(absl::StrCat("slice ", size.ToString(), " ", from->ToString(), " ",
                                           to->ToString(), " ", *step),
                              count.bound());
}

void Slice(const Op& op) {
  Shape dims = op.dims(0);
  try {
    for (const Stride& stride : StridesOf(op))
      dims[stride.axis] = SlicedSize(op, op.dims(0)[stride.axis], stride);
  } catch (const NotKnown&) {
    for (Dim& dim : dims) dim = op.symbols().Fresh(dim.bound());  // Any axis may be cut.
  }
  op.Refine(dims);
}

void Tile(const Op& op) {
  Numbers sizes = op.numbers(1);
  Op::Require(op.opset() >= 6 && std::ssize(sizes) == op.rank(0));
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = sizes[i] * op.dims(0)[i];
  op.Refine(SizesOf(op, sizes));
}

void Pad(const Op& op) {
  const Numbers pads = Op::Known(op.List("pads", 1));
  const Ints axes = op.Axes(3, op.rank(0));
  Shape dims = op.dims(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    dims[axes[i]] = op.symbols().SizeOf(pads.at(i) + pads.at(i + axes.size()) + dims[axes[i]]);
  }
  op.Refine(dims);
}

void Resize(const Op& op) {
  const Ints axes = op.Axes(/*input=*/op.num_inputs(), op.rank(0));
  const bool by_sizes = op.has(3) && op.in(3).count() != 0;
  const Numbers given = op.numbers(by_sizes ? 3 : std::min<size_t>(op.num_inputs() - 1, 2));
  const auto policy = AttrOf<std::string>(op.node(), "keep_aspect_ratio_policy", "stretch");
  Shape dims = op.dims(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& dim = dims[axes[i]];
    if (!by_sizes) {
      // The product is rounded as a float.
      const Number scaled = given.at(i) * dim;
      dim = op.symbols().SizeOf(
          scaled.Rounded([](double x) { return double{std::floor(static_cast<float>(x))}; }));
    } else if (policy == "stretch") {
      dim = op.symbols().SizeOf(given.at(i));
    } else {
      dim = op.symbols().Fresh(policy == "not_larger" ? given.at(i).bound() : kUnbounded);
    }
  }
  op.Refine(dims);
}

// Until opset 22, ONNX's inference counts a last window that starts in the padding. Runtimes do
// not.
void Pool(const Op& op) {
  if (op.Int("ceil_mode", 0) == 0) return;
  const Ints kernel = AttrOf(op.node(), "kernel_shape", Ints());
  const Ints strides = AttrOf(op.node(), "strides", Ints(kernel.size(), 1));
  const Ints pads = AttrOf(op.node(), "pads", Ints(kernel.size(), 0));
  Shape dims = Op::Known(op.out().type.dims);
  for (size_t i = 0; i < kernel.size(); ++i) {
    Dim& dim = dims.at(i + 2);
    const Number last_start = (Number(dim) - 1) * strides.at(i);
    if (dim.is_constant() && dim != 0 &&
        AtMost(Number(op.dims(0).at(i + 2)) + pads.at(i), last_start).constant() == 1) {
      dim = dim + -1;
    }
  }
  for (size_t i = 0; i < op.num_outputs(); ++i) op.out(i).type.dims = dims;
}

void Range(const Op& op) {
  const Number count = (op.numbers(1).at(0) - op.numbers(0).at(0)) / op.numbers(2).at(0);
  op.Refine({op.symbols().SizeOf(RoundedUp(count))});
}

// With axes that are only known at run time, the rank may still be.
void WithRank(const Op& op, int64_t rank) {
  if (op.out().type.dims) return;
  Op::Require(rank >= 0);
  int64_t most = 1;
  for (const Dim& dim : op.dims(0)) most = std::max(most, dim.bound());
  Shape dims(rank);
  for (Dim& dim : dims) dim = op.symbols().Fresh(most);
  op.Refine(dims);
}

void Unsqueeze(const Op& op) { WithRank(op, op.rank(0) + Op::Known(op.in(1).count())); }

void Squeeze(const Op& op) {
  const int64_t count = Op::Known(op.in(1).count());
  if (count > 0) WithRank(op, op.rank(0) - count);
}

void Reduce(const Op& op) {
  if (op.Int("keepdims", 1) == 0) {
    Squeeze(op);
    return;
  }
  if (!op.has(1) || op.in(1).AsConstant()) return;
  Shape dims;
  for (const Dim& dim : op.dims(0))
    dims.push_back(dim == 1 ? dim : op.symbols().Fresh(std::max<int64_t>(dim.bound(), 1)));
  op.Refine(dims);
}

void TopK(const Op& op) {
  const int64_t axis = Op::Axis(op.Int("axis", -1), op.rank(0));
  const Number k = op.has(1) ? op.numbers(1).at(0) : op.Int("k", 0);
  const Shape dims = With(op.dims(0), axis, op.symbols().SizeOf(Min(k, op.dims(0)[axis])));
  op.Refine(dims, 0);
  op.Refine(dims, 1);
}

void NonZero(const Op& op) {
  // ONNX Runtime takes a scalar as one element in one dimension.
  op.out().type.dims = {std::max<int64_t>(op.rank(0), 1),
                        op.symbols().Fresh(Product(op.dims(0)).bound())};
}

void NonMaxSuppression(const Op& op) {
  const Shape& scores = op.dims(1);
  const Number per_class = op.has(2) ? Min(Max(op.numbers(2).at(0), 0), scores.at(2)) : 0;
  op.Refine({op.symbols().Fresh((per_class * scores.at(0) * scores.at(1)).bound()), 3});
}

// The input's shape with at most as many slices along "axis" or, without that, at most all
// elements.
Shape Selection(const Op& op, int64_t most) {
  if (!op.node().attrs.contains("axis"))
    return {op.symbols().Fresh(std::min(most, Product(op.dims(0)).bound()))};
  const int64_t axis = Op::Axis(op.Int("axis", 0), op.rank(0));
  return With(op.dims(0), axis, op.symbols().Fresh(std::min(most, op.dims(0)[axis].bound())));
}

void Compress(const Op& op) { op.Refine(Selection(op, op.dims(1).at(0).bound())); }

void Unique(const Op& op) {
  const Shape dims = Selection(op, kUnbounded);
  const bool flat = !op.node().attrs.contains("axis");
  const int64_t axis = flat ? 0 : Op::Axis(op.Int("axis", 0), op.rank(0));
  op.Refine(dims);
  for (size_t i = 1; i < op.num_outputs(); ++i) {
    const Dim all = flat ? Product(op.dims(0)) : op.dims(0)[axis];
    op.Refine({i == 2 ? all : dims[axis]}, i);
  }
}

void OneHot(const Op& op) {
  Shape dims = op.dims(0);
  const Dim depth = op.symbols().SizeOf(op.numbers(1).at(0).Rounded(std::trunc));
  dims.insert(dims.begin() + Op::Axis(op.Int("axis", -1), op.rank(0) + 1), depth);
  op.Refine(dims);
}

void SplitToSequence(const Op& op) {
  const int64_t axis = Op::Axis(op.Int("axis", 0), op.rank(0));
  Number most = op.dims(0)[axis];
  if (op.has(1) && op.in(1).count() == 1) most = Min(most, op.numbers(1).at(0));
  op.Refine(With(op.dims(0), axis, op.symbols().Fresh(most.bound(), kEachPrefix)));
}

void FromSequence(const Op& op) {
  Shape dims = Op::Known(op.out().type.dims);
  for (Dim& dim : dims) {
    if (dim.ToString().starts_with(kEachPrefix)) dim = op.symbols().Fresh(dim.bound());
  }
  op.out().type.dims = dims;
}

}  // namespace

std::vector<Stride> StridesOf(const Op& slice) {
  const Numbers starts = Op::Known(slice.List("starts", 1));
  const Numbers ends = Op::Known(slice.List("ends", 2));
  const Numbers steps = slice.has(4) ? slice.numbers(4) : Numbers(starts.size(), 1);
  const Ints axes = slice.Axes(3, slice.rank(0));
  std::vector<Stride> strides;
  strides.reserve(starts.size());
  for (size_t i = 0; i < starts.size(); ++i)
    strides.push_back({axes.at(i), starts[i], ends.at(i), steps.at(i)});
  return strides;
}

Walk WalkOf(int64_t size, int64_t start, int64_t end, int64_t step) {
  Op::Require(step != 0);
  if (size == 0) return {};
  const auto position = [&](int64_t index, int64_t least) {
    return std::clamp(index < 0 ? index + size : index, least, step > 0 ? size : size - 1);
  };
  const int64_t first = position(start, 0);
  // To ONNX Runtime, the largest integer means "to the end" in either direction.
  const bool to_end = end == std::numeric_limits<int32_t>::max() || end == kUnbounded;
  const int64_t distance = (to_end && step < 0 ? -1 : position(end, step > 0 ? 0 : -1)) - first;
  if (distance == 0 || (distance > 0) != (step > 0)) return {first, 0};
  return {first, ((distance - (step > 0 ? 1 : -1)) / step) + 1};
}

size_t MonotoneInputs(const Node& node) {
  // Of the default domain and of ONNX Runtime's, which share some names.
  const auto is_one_of = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, node.op) > 0;
  };
  if (is_one_of({"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "DeformConv",
                 "DepthToSpace", "DFT", "FusedConv", "LpPool", "MaxPool", "MaxUnpool",
                 "NhwcMaxPool", "QLinearAveragePool", "QLinearConv", "SpaceToDepth", "STFT",
                 "Upsample"})) {
    return 1;
  }
  const bool all = is_one_of({"Attention", "DynamicQuantizeMatMul", "Einsum", "FusedMatMul",
                              "MatMulIntegerToFloat", "MultiHeadAttention", "QLinearAdd",
                              "QLinearConcat", "QLinearMul", "QLinearWhere"});
  return all ? node.inputs.size() : 0;
}

const Rules& ShapeRules() {
  static const Rules* const kRules = [] {
    auto* rules = new Rules{
        {"AveragePool", Pool},
        {"Compress", Compress},
        {"Concat", Concat},
        {"ConcatFromSequence", FromSequence},
        {"ConstantOfShape", ConstantOfShape},
        {"Expand", Expand},
        {"Flatten", Flatten},
        {"LpPool", Pool},
        {"MatMul", MatMul<1>},
        {"MatMulInteger", MatMul<1>},
        {"MaxPool", Pool},
        {"NonMaxSuppression", NonMaxSuppression},
        {"NonZero", NonZero},
        {"OneHot", OneHot},
        {"Pad", Pad},
        {"QLinearMatMul", MatMul<3>},
        {"Range", Range},
        {"Reshape", Reshape},
        {"Resize", Resize},
        {"SequenceAt", FromSequence},
        {"Slice", Slice},
        {"Split", Split},
        {"SplitToSequence", SplitToSequence},
        {"Squeeze", Squeeze},
        {"Tile", Tile},
        {"TopK", TopK},
        {"Unique", Unique},
        {"Unsqueeze", Unsqueeze},
    };
    for (const char* op : {"Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
                           "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
                           "Less",       "LessOrEqual", "Max",      "Mean",       "Min",
                           "Mod",        "Mul",         "Or",       "Pow",        "Sub",
                           "Sum",        "Where",       "Xor"}) {
      rules->emplace(op, Broadcasting);
    }
    for (const char* op :
         {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
          "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"}) {
      rules->emplace(op, Reduce);
    }
    return rules;
  }();
  return *kRules;
}

}  // namespace kerf::onnx_ops
