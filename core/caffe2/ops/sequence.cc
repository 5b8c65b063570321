#include <cmath>
#include <numbers>

#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

// Whether SequenceMask hides each element of a matrix.
ValueId Hidden(Lowering& op, const Dim& rows, const Dim& columns) {
  const std::string mode = op.String("mode", "");
  const ValueId column = op.Counting(op.Sizes({columns}));
  if (mode == "sequence" || mode == "window") {
    const ValueId given = op.Cast(op.InAs(1, {rows, 1}), DType::kInt64);
    if (mode == "sequence") return op.Emit("GreaterOrEqual", {column, given});
    const ValueId distance = op.Emit("Abs", {op.Sub(column, given)});
    return op.Emit("Greater", {distance, op.Index(op.Int("radius", 10))});
  }
  // As Caffe2 computes them, which is the reverse of what it documents.
  const std::map<std::string, std::string> comparisons = {{"upper", "Greater"},
                                                          {"lower", "Less"},
                                                          {"upperdiag", "GreaterOrEqual"},
                                                          {"lowerdiag", "LessOrEqual"}};
  op.Require(comparisons.contains(mode), "has an unknown mode");
  return op.Emit(comparisons.at(mode),
                 {column, op.Reshape(op.Counting(op.Sizes({rows})), {rows, 1})});
}

Values LowerSequenceMask(Lowering& op) {
  op.Require(!op.Has("repeat_from_axis") && !op.Flag("grad"),
             "repeats its mask or masks a gradient");
  const Shape& dims = op.dims(0);
  const int64_t axis = op.Axis(op.Int("axis", 1), op.rank(0));
  const int64_t first = op.Has("batch") ? op.Axis(op.Int("batch", 0), op.rank(0)) + 1 : 0;
  op.Require(first <= axis, "its batch is not before its axis");
  const Shape matrices = {SizeTo(dims, first), Product(Range(dims, first, axis)),
                          SizeFrom(dims, axis)};
  const ValueId hidden = Hidden(op, matrices[1], matrices[2]);
  const float fill = op.Float("fill_val", -std::numeric_limits<float>::infinity());
  return op.Reshape(op.Emit("Where", {hidden, op.Scalar(fill), op.InAs(0, matrices)}), dims);
}

int64_t EmbeddingSize(const Op& op) {
  const int64_t size = op.Int("embedding_size", 100);
  op.Require(size > 1 && size <= (1 << 20), "its embedding_size is out of range");
  return size;
}

Results InferSinusoid(const Op& op) {
  op.RequireRank(0, 2, 2);
  return {TensorType{DType::kFloat32, Join(op.dims(0), {EmbeddingSize(op)})}};
}

// Every column of a row gets the encoding of the row's first position.
Values LowerSinusoid(Lowering& op) {
  const int64_t size = EmbeddingSize(op);
  std::vector<float> rates;
  std::vector<float> phases;
  for (int64_t k = 0; k < size; ++k) {
    rates.push_back(
        std::pow(op.Float("alpha", 10000), -static_cast<float>(k) / static_cast<float>(size)));
    phases.push_back(k % 2 == 0 ? 0 : std::numbers::pi_v<float> / 2);
  }
  const auto vector = [&](const std::vector<float>& v) {
    return op.Constant(Tensor::Of(DType::kFloat32, {size}, v));
  };
  const ValueId first = op.Cast(op.Slice(op.In(0), 1, 0, 1), DType::kFloat32);
  const ValueId turns =
      op.Emit("Mul", {op.Emit("Unsqueeze", {first, op.List({2})}), vector(rates)});
  const ValueId waves = op.Emit("Sin", {op.Add(turns, vector(phases))});
  return op.Emit("Expand",
                 {op.Mul(waves, op.Scalar(op.Float("amplitude", 1))), op.Sizes(op.OutputDims())});
}

// Start, stop and step.
Shape RangeSettings(const Op& op) {
  Shape settings = {0, 0, 1};
  for (int i = 0; i < op.num_inputs(); ++i) {
    op.Require(op.Elements(i).size() == 1, "%s is not one number", op.Show(i));
    settings[op.num_inputs() == 1 ? 1 : i] = op.Elements(i)[0];
  }
  return settings;
}

Results InferRange(const Op& op) {
  const Shape settings = RangeSettings(op);
  const int64_t start = op.Fixed(settings[0]);
  const int64_t step = op.Fixed(settings[2]);
  op.Require(start >= 0 && step > 0, "starts below 0 or counts down");
  Dim length = settings[1];
  if (start != 0 || step != 1) {
    const int64_t most = length.bound() > start ? ((length.bound() - start - 1) / step) + 1 : 0;
    length = length.is_constant() ? Dim(most) : op.Unknown(most);
  }
  return {TensorType{op.dtype(0), {length}}};
}

Values LowerRange(Lowering& op) {
  const Shape settings = RangeSettings(op);
  const ValueId stop = op.Cast(op.InAs(op.num_inputs() == 1 ? 0 : 1, {}), DType::kInt64);
  return op.Cast(
      op.Emit("Range", {op.Index(settings[0].bound()), stop, op.Index(settings[2].bound())}),
      op.dtype(0));
}

}  // namespace

std::vector<OpDef> SequenceOps() {
  return {
      {.name = "SequenceMask",
       .inputs = {1, 2},
       .infer = LikeInput,
       .lower = LowerSequenceMask,
       .limits = "repeat_from_axis; gradient mode"},
      {.name = "SinusoidPositionEncoding",
       .infer = InferSinusoid,
       .lower = LowerSinusoid,
       .rows_independent = Always,
       .any_dtype = true},
      {.name = "Range",
       .inputs = {1, 3},
       .infer = InferRange,
       .lower = LowerRange,
       .any_dtype = true,
       .limits = "floats; ends that data decides; a negative start or step"},
  };
}

}  // namespace kerf::caffe2_ops
