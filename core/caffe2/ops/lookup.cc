#include "base/limits.h"
#include "base/lookup_op.h"
#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/segments.h"

// These lower to standard ops, which any backend can run. One that has kerf's kernel finds the
// lookup in them again: see core/onnx/fuse/segment_sum.cc.
namespace kerf::caffe2_ops {
namespace {

using lookup_op::Storage;

enum class Weighting : uint8_t { kNone, kByElement, kByPosition };

// One op of the family: it takes rows, weighs them, and sums or averages each segment.
struct Lookup {
  static int weights() { return 1; }
  int indices() const { return weighting == Weighting::kNone ? 1 : 2; }
  int lengths() const { return indices() + (indexed ? 1 : 0); }
  int inputs() const { return lengths() + (storage == Storage::kSeparate ? 2 : 1); }
  bool fused() const { return storage != Storage::kPlain && storage != Storage::kSeparate; }
  int64_t scale_bytes() const { return TrailingBytes(storage) / 2; }
  int64_t per_byte() const { return 8 / BitsOf(storage); }

  Storage storage = Storage::kPlain;
  Weighting weighting = Weighting::kNone;
  bool mean = false;
  // If not, the first input is the list itself.
  bool indexed = true;
};

Shape RowDims(const Op& op, const Lookup& lookup) {
  op.RequireRank(0, lookup.fused() ? 2 : 1, lookup.fused() ? 2 : kMaxRank);
  if (!lookup.fused()) return Range(op.dims(0), 1, op.rank(0));
  const int64_t bytes = op.Fixed(op.dims(0)[1]) - (2 * lookup.scale_bytes());
  op.Require(bytes > 0, "%s has no room for a scale and a bias", op.Show(0));
  return {Dim(bytes) * lookup.per_byte()};
}

// ONNX cannot reinterpret bytes, so this does IEEE 754 by hand, on a column of `size` bytes a row.
ValueId DecodeFloats(Lowering& op, ValueId bytes, int64_t size) {
  const int mantissa_bits = size == 4 ? 23 : 10;
  const int exponent_bits = size == 4 ? 8 : 5;
  const auto field = [&](ValueId bits, int shift, int width) {
    const ValueId shifted = op.Div(bits, op.Index(int64_t{1} << shift));
    return op.Cast(op.Emit("Mod", {shifted, op.Index(int64_t{1} << width)}), DType::kFloat32);
  };
  const auto number = [&](int value) { return op.Scalar(static_cast<float>(value)); };
  Ints places(size);
  for (int64_t i = 0; i < size; ++i) places[i] = int64_t{1} << (8 * i);
  const ValueId placed = op.Emit("Mul", {op.Cast(bytes, DType::kInt64), op.List(places)});
  const ValueId bits = op.Reduce("Sum", placed, {1}, /*keep_dims=*/true);

  const ValueId exponent = field(bits, mantissa_bits, exponent_bits);
  const ValueId hidden_bit =
      op.Emit("Mul", {op.Emit("Min", {exponent, number(1)}), number(1 << mantissa_bits)});
  const ValueId mantissa = op.Add(field(bits, 0, mantissa_bits), hidden_bit);
  const int offset = (1 << (exponent_bits - 1)) - 1 + mantissa_bits;
  const ValueId power = op.Emit("Sub", {op.Emit("Max", {exponent, number(1)}), number(offset)});
  const ValueId magnitude = op.Mul(mantissa, op.Emit("Pow", {number(2), power}));
  const ValueId sign = field(bits, mantissa_bits + exponent_bits, 1);
  return op.Mul(magnitude, op.Emit("Sub", {number(1), op.Add(sign, sign)}));
}

// Splits each byte into its values, the low bits first.
ValueId Unpack(Lowering& op, ValueId bytes, int64_t per_byte, const Shape& dims) {
  if (per_byte == 1) return bytes;
  const int64_t levels = int64_t{1} << (8 / per_byte);
  Ints places = {1};
  while (std::ssize(places) < per_byte) places.push_back(places.back() * levels);
  const ValueId wide = op.Emit("Unsqueeze", {op.Cast(bytes, DType::kInt64), op.List({2})});
  const ValueId shifted = op.Div(wide, op.List(places));
  return op.Reshape(op.Emit("Mod", {shifted, op.Index(levels)}), dims);
}

// The list's rows, as a float32 matrix of `dims`.
ValueId Rows(Lowering& op, const Lookup& lookup, const Shape& dims) {
  const ValueId table = op.InAs(0, {op.dims(0)[0], SizeFrom(op.dims(0), 1)});
  if (!lookup.indexed) return table;
  const ValueId indices = op.StrictIndices(lookup.indices());
  ValueId rows = op.Gather(table, 0, indices);
  if (lookup.storage == Storage::kPlain) return op.Cast(rows, DType::kFloat32);
  ValueId scale = kNoValue;
  ValueId bias = kNoValue;
  if (lookup.fused()) {
    const int64_t size = lookup.scale_bytes();
    const int64_t end = op.dims(0)[1].bound() - (2 * size);
    scale = DecodeFloats(op, op.Slice(rows, 1, end, end + size), size);
    bias = DecodeFloats(op, op.Slice(rows, 1, end + size, end + (2 * size)), size);
    rows = Unpack(op, op.Slice(rows, 1, 0, end), lookup.per_byte(), dims);
  } else {
    const ValueId pairs = op.Gather(op.In(lookup.lengths() + 1), 0, indices);
    scale = op.Slice(pairs, 1, 0, 1);
    bias = op.Slice(pairs, 1, 1, 2);
  }
  return op.Add(op.Mul(op.Cast(rows, DType::kFloat32), scale), bias);
}

Values LowerLookup(Lowering& op, const Lookup& lookup) {
  if (!lookup.indexed) op.RequireFloat(0);
  const int lengths = lookup.lengths();
  const int list = lookup.indexed ? lookup.indices() : 0;
  const Dim count = op.dims(list)[0];
  const Dim width = Product(RowDims(op, lookup));
  const ValueId count_value = op.Length(list);
  ValueId rows = Rows(op, lookup, {count, width});
  if (lookup.weighting != Weighting::kNone) {
    ValueId weights = op.In(Lookup::weights());
    if (lookup.weighting == Weighting::kByPosition) {
      weights = op.Gather(weights, 0, PositionsInSegments(op, lengths, count_value));
    }
    rows = op.Mul(rows, op.Emit("Unsqueeze", {weights, op.List({1})}));
  }
  const ValueId sizes = op.Emit("Concat", {op.Length(lengths), op.Sizes({width})}, {{"axis", 0}});
  const ValueId zeros = op.Filled(sizes, Tensor::Of<float>(DType::kFloat32, {}, {0}));
  ValueId sums = ScatterRows(op, zeros, SegmentIds(op, lengths, count_value), rows, "add");
  if (lookup.mean) {
    const ValueId counts = op.Cast(op.InAs(lengths, {op.dims(lengths)[0], 1}), DType::kFloat32);
    sums = op.Div(sums, op.Emit("Max", {counts, op.Scalar(1)}));
  }
  return op.OutputDims().size() == 2 ? sums : op.Reshape(sums, op.OutputDims());
}

OpDef Define(const std::string& name, const Lookup& lookup) {
  const auto infer = [lookup](const Op& op) -> Results {
    for (int i = 1; i <= lookup.lengths(); ++i) op.RequireRank(i, 1, 1);
    return {TensorType{lookup.indexed ? DType::kFloat32 : op.dtype(0),
                       Join(op.dims(lookup.lengths()), RowDims(op, lookup))}};
  };
  const auto expects = [lookup](const Op& /*op*/) {
    std::vector<Expectation> expected = {ExpectLengths(lookup.lengths())};
    if (lookup.weighting == Weighting::kByElement) {
      expected.push_back(ExpectList(Lookup::weights(), DType::kFloat32));
    }
    expected.push_back(lookup.indexed ? ExpectList(lookup.indices(), DType::kInt64)
                                      : ExpectValues(0));
    return expected;
  };
  Segments segments{lookup.lengths(), {lookup.indexed ? lookup.indices() : 0}};
  if (lookup.weighting == Weighting::kByElement) segments.lists.push_back(Lookup::weights());
  return {.name = name,
          .inputs = {lookup.inputs(), lookup.inputs()},
          .infer = infer,
          .lower = [lookup](Lowering& op) { return LowerLookup(op, lookup); },
          .segments = segments,
          .expects = expects,
          .any_dtype = true,
          .offload = lookup.indexed ? Offload::kWithKernel : Offload::kOnRequest};
}

}  // namespace

std::vector<OpDef> LookupOps() {
  std::vector<OpDef> ops = {
      Define("SparseLengthsPositionalWeightedSum", {.weighting = Weighting::kByPosition}),
      Define("SparseLengthsWeightedMean8BitsRowwise",
             {.storage = Storage::kSeparate, .weighting = Weighting::kByElement, .mean = true}),
  };
  const auto add = [&](const std::string& prefix, const std::string& suffix, Storage storage,
                       bool indexed) {
    ops.push_back(Define(prefix + "Sum" + suffix, {storage, Weighting::kNone, false, indexed}));
    ops.push_back(Define(prefix + "Mean" + suffix, {storage, Weighting::kNone, true, indexed}));
    ops.push_back(
        Define(prefix + "WeightedSum" + suffix, {storage, Weighting::kByElement, false, indexed}));
  };
  add("Lengths", "", Storage::kPlain, /*indexed=*/false);
  add("SparseLengths", "", Storage::kPlain, true);
  add("SparseLengths", "Fused8BitRowwise", Storage::kFused8, true);
  add("SparseLengths", "Fused4BitRowwise", Storage::kFused4, true);
  add("SparseLengths", "Fused2BitRowwise", Storage::kFused2, true);
  add("SparseLengths", "8BitsRowwise", Storage::kSeparate, true);
  return ops;
}

}  // namespace kerf::caffe2_ops
