#include <algorithm>

#include "core/onnx/ops/rules.h"

namespace kerf::onnx_ops {
namespace {

bool MayBeEmpty(const Fact& fact) {
  return !fact.type.dims || Product(*fact.type.dims).offset() == 0;
}

// The sizes from axis `first` on are each free, unless they are the input's. With `shrinks`, they
// are no larger than that.
void DoubtChangedSizes(const Op& op, size_t first, bool shrinks = false) {
  const Shape input = op.in(0).type.dims.value_or(Shape());
  for (size_t i = 0; i < op.num_outputs(); ++i) {
    std::optional<Shape>& dims = op.out(i).type.dims;
    for (size_t axis = first; dims && axis < dims->size(); ++axis) {
      const bool has_input = axis < input.size();
      if (has_input && (*dims)[axis] == input[axis]) continue;
      (*dims)[axis] = op.symbols().Fresh(shrinks && has_input ? input[axis].bound() : kUnbounded);
    }
  }
}

// Inference multiplies by the scales in another precision.
void Scaling(const Op& op) {
  const bool by_sizes = op.has(3) && op.in(3).count() != 0;
  if (!by_sizes || op.node().attrs.contains("keep_aspect_ratio_policy")) DoubtChangedSizes(op, 0);
}

// The two agree on a plain window, but not on each way to round or pad its last place.
void Window(const Op& op) {
  const bool is_plain = op.Int("ceil_mode", 0) == 0 && !op.node().attrs.contains("output_shape") &&
                        AttrOf<std::string>(op.node(), "auto_pad", "NOTSET") == "NOTSET";
  std::optional<Shape>& dims = op.out().type.dims;
  if (is_plain || !dims) return;
  for (size_t axis = 2; axis < dims->size(); ++axis) (*dims)[axis] = op.symbols().Fresh(kUnbounded);
  for (size_t i = 1; i < op.num_outputs(); ++i) op.out(i).type.dims = dims;
}

void Range(const Op& op) {
  const std::optional<DType> dtype = op.out().type.dtype;
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) DoubtChangedSizes(op, 0);
}

// Going backwards, the kernel takes the largest integer for "to the end" too.
void Slice(const Op& op) {
  if (!op.has(4)) return;
  const Numbers steps = op.in(4).numbers.value_or(Numbers(1));
  if (std::ranges::any_of(steps, [](const Number& step) { return step.least() < 0; }))
    DoubtChangedSizes(op, 0, /*shrinks=*/true);
}

// The kernel lets an empty input have any shape.
void Concat(const Op& op) {
  Shape dims = Op::Known(op.out().type.dims);
  const int64_t joined = Op::Axis(op.Int("axis", 1), std::ssize(dims));
  bool may_differ = false;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    int64_t most = 0;
    bool differs = false;
    for (size_t i = 0; i < op.num_inputs() && axis != joined; ++i) {
      const std::optional<Shape>& input = op.in(i).type.dims;
      const Dim size = input && input->size() == dims.size() ? (*input)[axis] : Dim::Unknown();
      most = std::max(most, size.bound());
      differs |= size != dims[axis];
    }
    if (differs) dims[axis] = op.symbols().Fresh(most);
    may_differ |= differs;
  }
  if (may_differ) dims[joined] = op.symbols().Fresh(dims[joined].bound());
  op.out().type.dims = dims;
}

// Given an empty tensor, ONNX Runtime 1.24 skips the axes that count from the back, and takes no
// axes for all of them.
void Reduction(const Op& op) {
  std::optional<Shape>& dims = op.out().type.dims;
  if (!dims || !MayBeEmpty(op.in(0))) return;
  const std::optional<Shape> usual = std::exchange(dims, std::nullopt);
  const Numbers axes = op.node().op.starts_with("Arg") ? Numbers{op.Int("axis", 0)}
                                                       : op.List("axes", 1).value_or(Numbers());
  const bool differs =
      axes.empty() ? op.Int("noop_with_empty_axes", 0) != 0
                   : std::ranges::any_of(axes, [](const Number& axis) { return axis.least() < 0; });
  if (differs && (axes.empty() || op.Int("keepdims", 1) == 0)) return;
  dims = usual;
  if (differs) DoubtChangedSizes(op, 0);
}

}  // namespace

const Rules& DoubtRules() {
  static const Rules* const kRules = [] {
    auto* rules = new Rules{{"Concat", Concat},
                            {"Range", Range},
                            {"Resize", Scaling},
                            {"Slice", Slice},
                            {"Upsample", Scaling}};
    for (const char* op : {"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool",
                           "MaxPool", "QLinearConv"})
      rules->emplace(op, Window);
    for (const char* op :
         {"ArgMax", "ArgMin", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp",
          "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"}) {
      rules->emplace(op, Reduction);
    }
    return rules;
  }();
  return *kRules;
}

}  // namespace kerf::onnx_ops
