#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/batch/step.h"

namespace kerf::batch {
namespace {

using onnx_ops::AttrOf;
using onnx_ops::Ints;

Rows Broadcast(const Step& op, size_t inputs) {
  Step::Require(!op.node().attrs.contains("broadcast"));  // Before opset 7, it was not NumPy's.
  int64_t rank = 0;
  for (size_t i = 0; i < inputs; ++i) rank = std::max(rank, op.has(i) ? op.rank(i) : 0);
  std::vector<AxisMap> maps;
  maps.reserve(inputs);
  for (size_t i = 0; i < inputs; ++i) maps.push_back(op.Aligned(i, rank));
  return op.Follow(maps);
}

Results Elementwise(const Step& op) { return op.InAllOutputs(Broadcast(op, op.num_inputs())); }

// Its second input gives only a type.
Results CastLike(const Step& op) { return {op.rows(0)}; }

Results Quantizing(const Step& op) {
  const Rows rows = op.Follow({op.Same(0)});
  if (op.Int("block_size", 0) > 0 ||
      (op.in(1).count() != 1 && Step::Axis(op.Int("axis", 1), op.rank(0)) == rows.axis))
    Step::RefusePosition();
  return {rows};
}

// For an op that takes the first axis for the batch. `inputs` has a letter for each: `r` has the
// rows there, `b` may be broadcast there instead, `u` is uniform, and `-` must be left out.
Rows OnFirstAxis(const Step& op, std::string_view inputs) {
  std::vector<AxisMap> maps;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (op.has(i) && inputs[i] == '-') Step::Refuse("kerf does not follow the rows of its cache");
    if (op.has(i) && inputs[i] == 'r') op.rows(i);
    maps.push_back(inputs[i] == 'u' ? AxisMap() : AxisMap{0});
  }
  return op.Follow(maps);
}

// A MaxPool's second output counts the elements of all images.
Results ByImage(const Step& op) { return {OnFirstAxis(op, "r")}; }

Results BatchNormalization(const Step& op) {
  if (op.num_outputs() > 1 || op.Int("training_mode", 0) != 0) Step::RefuseMixing();
  return ByImage(op);
}

// These take a vector for one row.
Results BySample(const Step& op) {
  if (op.rank(0) < 2) Step::RefuseMixing();
  return op.InAllOutputs(OnFirstAxis(op, "r"));
}

// For an op that works along all axes from one on.
AxisMap Before(const Step& op, int64_t axis) {
  AxisMap map = op.Same(0);
  map.resize(Step::Axis(axis, op.rank(0)));
  return map;
}

Results Softmax(const Step& op) {
  return {op.Follow(
      {op.opset() < 13 ? Before(op, op.Int("axis", 1)) : op.Without(0, op.Int("axis", -1))})};
}

Results AlongAxis(const Step& op) {
  return op.InAllOutputs(op.Follow({op.Without(0, op.Int("axis", -1))}));
}

Results CumSum(const Step& op) {
  return {op.Follow({op.Without(0, Step::Known(op.numbers(1).at(0).constant()))})};
}

// The second and third inputs are a scale and a bias, or what is added first and a scale.
Results LayerNormalization(const Step& op) {
  const int64_t rank = op.rank(0);
  op.rows(0);
  return op.InAllOutputs(
      op.Follow({Before(op, op.Int("axis", -1)), op.Aligned(1, rank), op.Aligned(2, rank)}));
}

Rows Reduced(const Step& op, const Ints& axes) {
  const bool keeps = op.Int("keepdims", 1) != 0;
  AxisMap map;
  for (int64_t axis = 0, next = 0; axis < op.rank(0); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    map.push_back(is_reduced ? kGone : next);
    next += is_reduced && !keeps ? 0 : 1;
  }
  return op.Follow({map});
}

Results Reduce(const Step& op) {
  const bool has_axes = !op.Elements("axes", 1).empty();
  if (!has_axes && op.Int("noop_with_empty_axes", 0) == 0) Step::RefuseMixing();
  return {Reduced(op, has_axes ? op.Axes(1, op.rank(0)) : Ints())};
}

Results ArgExtreme(const Step& op) {
  return {Reduced(op, {Step::Axis(op.Int("axis", 0), op.rank(0))})};
}

// The right operand is input `kRight`, and what a Gemm adds comes as far after that.
template <size_t kRight>
Results MatMul(const Step& op) {
  Step::Require(op.Int("transBatchA", 0) == 0 && op.Int("transBatchB", 0) == 0);
  const int64_t left = op.rank(0);
  const int64_t right = op.rank(kRight);
  const int64_t stacked = std::max<int64_t>(std::max(left, right) - 2, 0);
  const auto map_of = [&](size_t input, const char* flag, AxisMap matrix) {
    if (op.rank(input) < 2) return AxisMap{kGone};
    AxisMap map = op.Aligned(input, stacked + 2);
    if (op.Int(flag, 0) != 0) std::ranges::reverse(matrix);
    std::ranges::copy(matrix, map.end() - 2);
    return map;
  };
  std::vector<AxisMap> maps(kRight + 1);
  maps[0] = map_of(0, "transA", {stacked, kGone});
  maps[kRight] = map_of(kRight, "transB", {kGone, stacked + (left > 1 ? 1 : 0)});
  if (op.node().op.ends_with("Gemm")) {
    maps.resize(2 * kRight);
    maps.push_back(op.Aligned(2 * kRight, 2));
  }
  return {op.Follow(maps)};
}

// Its other inputs may have a number for each column, and the left operand's for each row.
template <size_t kRight, size_t... kOfLeft>
Results QuantizedMatMul(const Step& op) {
  op.RequireUniform(kRight);
  for (const size_t input : {kOfLeft...}) {
    if (op.has(input) && op.in(input).count() != 1) Step::RefusePosition();
  }
  return MatMul<kRight>(op);
}

Results OnLastAxis(const Step& op) { return {op.Follow({op.Without(0, -1)})}; }

// The axes that an ellipsis stands for get the letters from 1 on, counted from the back.
std::string LettersOf(std::string_view term, int64_t rank) {
  std::string letters(term);
  const size_t dots = letters.find("...");
  if (dots != std::string::npos) {
    std::string spread;
    for (int64_t i = rank - (std::ssize(letters) - 3); i > 0; --i) spread += static_cast<char>(i);
    letters.replace(dots, 3, spread);
  }
  Step::Require(std::ssize(letters) == rank);
  return letters;
}

Results Einsum(const Step& op) {
  auto equation = AttrOf<std::string>(op.node(), "equation", "");
  std::erase(equation, ' ');
  const std::vector<std::string_view> sides = absl::StrSplit(equation, "->");
  const std::string result = LettersOf(sides.at(1), std::ssize(Step::Known(op.out().type.dims)));
  std::vector<AxisMap> maps;
  for (const std::string_view term : absl::StrSplit(sides[0], ',')) {
    AxisMap map;
    for (const char letter : LettersOf(term, op.rank(maps.size())))
      map.push_back(absl::StrContains(result, letter) ? static_cast<int64_t>(result.find(letter))
                                                      : kGone);
    maps.push_back(std::move(map));
  }
  return {op.Follow(maps)};
}

Results Recurrent(const Step& op) {
  const bool rows_first = op.Int("layout", 0) != 0;
  const AxisMap steps = rows_first ? AxisMap{0} : AxisMap{kGone, 0};
  const Rows rows = op.Follow({steps, {}, {}, {}, {0}, steps, steps}, /*broadcasts=*/false);
  return rows_first ? Results(3, rows) : Results{rows.At(2), rows.At(1), rows.At(1)};
}

Results Attention(const Step& op) {
  const AxisMap first = {0};
  op.rows(0);
  if (op.has(3) && op.rank(3) < 4) op.RequireUniform(3);
  const AxisMap mask = op.has(3) && op.rank(3) == 4 ? first : AxisMap();
  return op.InAllOutputs(op.Follow({first, first, first, mask, first, first, first}));
}

template <size_t kSize>
struct Letters {
  // NOLINTNEXTLINE(*-avoid-c-arrays, google-explicit-constructor): it takes a literal.
  constexpr Letters(const char (&literal)[kSize]) { std::ranges::copy(literal, text.begin()); }
  std::array<char, kSize> text{};
};

template <Letters kInputs>
Results FirstAxis(const Step& op) {
  return op.InAllOutputs(OnFirstAxis(op, kInputs.text.data()));
}

// Its second output has keys and values along its first axis.
template <Letters kInputs>
Results PackedAttention(const Step& op) {
  return {OnFirstAxis(op, kInputs.text.data())};
}

Results RotaryEmbedding(const Step& op) { return {OnFirstAxis(op, op.has(3) ? "ruur" : "rrr")}; }

Results ScalesByAll(const Step& /*op*/) {
  Step::Refuse("it quantizes by the range of all rows together");
}

void Add(Rules& rules, Rule rule, std::string_view names) {
  for (const std::string_view name : absl::StrSplit(names, ' ')) rules[name] = rule;
}

}  // namespace

void AddComputeRules(Rules& rules) {
  Add(rules, Elementwise,
      "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
      "BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu Greater "
      "GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log "
      "Max "
      "Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign "
      "Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor "
      "ai.onnx.ml:Binarizer ai.onnx.ml:CategoryMapper ai.onnx.ml:LabelEncoder "
      "com.microsoft:BiasGelu com.microsoft:FastGelu com.microsoft:Gelu com.microsoft:QuickGelu "
      "com.microsoft:QLinearAdd com.microsoft:QLinearLeakyRelu com.microsoft:QLinearMul "
      "com.microsoft:QLinearSigmoid com.microsoft:QLinearWhere");
  Add(rules, CastLike, "CastLike");
  Add(rules, Quantizing,
      "DequantizeLinear QuantizeLinear com.microsoft:DequantizeLinear "
      "com.microsoft:QuantizeLinear");
  Add(rules, ScalesByAll,
      "DynamicQuantizeLinear com.microsoft:DynamicQuantizeLSTM "
      "com.microsoft:DynamicQuantizeMatMul");
  Add(rules, ByImage,
      "AveragePool Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool "
      "GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MaxPool QLinearConv "
      "SpaceToDepth com.microsoft:GroupNorm com.microsoft:NhwcMaxPool "
      "com.microsoft:QLinearAveragePool com.microsoft:QLinearConv "
      "com.microsoft:QLinearGlobalAveragePool");
  Add(rules, BatchNormalization, "BatchNormalization");
  Add(rules, BySample,
      "ai.onnx.ml:Imputer ai.onnx.ml:LinearClassifier ai.onnx.ml:LinearRegressor "
      "ai.onnx.ml:Normalizer ai.onnx.ml:Scaler ai.onnx.ml:SVMClassifier ai.onnx.ml:SVMRegressor "
      "ai.onnx.ml:TreeEnsemble ai.onnx.ml:TreeEnsembleClassifier ai.onnx.ml:TreeEnsembleRegressor");
  Add(rules, Softmax, "Hardmax LogSoftmax Softmax");
  Add(rules, AlongAxis, "LpNormalization TopK");
  Add(rules, CumSum, "CumSum");
  Add(rules, LayerNormalization,
      "LayerNormalization RMSNormalization SimplifiedLayerNormalization "
      "com.microsoft:SkipLayerNormalization com.microsoft:SkipSimplifiedLayerNormalization");
  Add(rules, Reduce,
      "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
      "ReduceSum ReduceSumSquare");
  Add(rules, ArgExtreme, "ArgMax ArgMin");
  Add(rules, MatMul<1>, "Gemm MatMul com.microsoft:FusedGemm com.microsoft:FusedMatMul");
  Add(rules, QuantizedMatMul<1, 2>, "MatMulInteger");
  Add(rules, QuantizedMatMul<1, 2, 4>, "com.microsoft:MatMulIntegerToFloat");
  Add(rules, QuantizedMatMul<3, 1, 2>, "QLinearMatMul com.microsoft:QGemm");
  Add(rules, OnLastAxis, "com.microsoft:MatMulBnb4 com.microsoft:MatMulNBits");
  Add(rules, Einsum, "Einsum");
  Add(rules, Recurrent, "GRU LSTM RNN");
  Add(rules, Attention, "Attention");
  Add(rules, RotaryEmbedding, "RotaryEmbedding");
  Add(rules, FirstAxis<"rr">, "GridSample");
  Add(rules, FirstAxis<"ruur">, "com.microsoft:FusedConv");
  Add(rules, FirstAxis<"rb">, "com.microsoft:RotaryEmbedding");
  Add(rules, FirstAxis<"rruuuuurb">, "com.microsoft:EmbedLayerNormalization");
  Add(rules, FirstAxis<"rrrurbrr--">, "com.microsoft:MultiHeadAttention");
  Add(rules, PackedAttention<"ruur-b">, "com.microsoft:Attention");
  Add(rules, PackedAttention<"ruuuuruu-">, "com.microsoft:QAttention");
}

}  // namespace kerf::batch
