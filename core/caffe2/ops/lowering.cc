#include "core/caffe2/ops/lowering.h"

#include <algorithm>

namespace kerf::caffe2_ops {

Lowering::Lowering(const Graph& graph, const Node& node, Graph& onnx,
                   std::function<ValueId(ValueId)> translate)
    : Op(graph, node), onnx_(onnx), translate_(std::move(translate)) {}

ValueId Lowering::In(int input) {
  type(input);  // Checks that the input exists.
  return translate_(node().inputs[input]);
}

std::vector<ValueId> Lowering::AllInputs() {
  std::vector<ValueId> all(num_inputs());
  for (int i = 0; i < num_inputs(); ++i) all[i] = In(i);
  return all;
}

const TensorType& Lowering::OutputType(int output) const {
  return graph().type(node().outputs[output]);
}

std::vector<ValueId> Lowering::EmitMany(std::string op, std::vector<ValueId> inputs, int outputs,
                                        Attrs attrs) {
  Node emitted{.op = std::move(op),
               .inputs = std::move(inputs),
               .attrs = std::move(attrs),
               .position = node().position};
  return onnx_.AddNode(std::move(emitted), std::vector<std::string>(outputs, "t")).outputs;
}

ValueId Lowering::Emit(std::string op, std::vector<ValueId> inputs, Attrs attrs) {
  return EmitMany(std::move(op), std::move(inputs), 1, std::move(attrs))[0];
}

ValueId Lowering::Reduce(const std::string& kind, ValueId value, const Ints& axes, bool keep_dims) {
  if (axes.empty()) return value;
  Attrs attrs{{"keepdims", keep_dims ? 1 : 0}};
  if (kind == "Sum") return Emit("ReduceSum", {value, List(axes)}, attrs);
  attrs["axes"] = axes;
  return Emit("Reduce" + kind, {value}, attrs);
}

ValueId Lowering::Slice(ValueId value, int64_t axis, const Dim& begin, const Dim& end) {
  return Emit("Slice", {value, Size(begin), Size(end), List({axis})});
}

ValueId Lowering::Gather(ValueId value, int64_t axis, ValueId indices) {
  return Emit("Gather", {value, indices}, {{"axis", axis}});
}

ValueId Lowering::Filled(const Shape& dims, Tensor element) {
  return Filled(Sizes(dims), std::move(element));
}

ValueId Lowering::Filled(ValueId sizes, Tensor element) {
  element.dims = {1};
  return Emit("ConstantOfShape", {sizes}, {{"value", std::move(element)}});
}

ValueId Lowering::Zeros(const Shape& dims, DType dtype) {
  return Filled(dims, {dtype, {}, std::string(Info(dtype).bits / 8, '\0')});
}

ValueId Lowering::Counting(ValueId count) {
  return Emit("Range", {Index(0), Reshape(count, {}), Index(1)});
}

ValueId Lowering::Constant(Tensor tensor) {
  return Emit("Constant", {}, {{"value", std::move(tensor)}});
}

ValueId Lowering::Scalar(float number) {
  return Constant(Tensor::Of<float>(DType::kFloat32, {}, {number}));
}

ValueId Lowering::Index(int64_t number) {
  return Constant(Tensor::Of<int64_t>(DType::kInt64, {}, {number}));
}

ValueId Lowering::List(const Ints& numbers) {
  return Constant(Tensor::Of(DType::kInt64, {std::ssize(numbers)}, numbers));
}

std::optional<ValueId> Lowering::SizeOfInputAxis(const Dim& dim) {
  for (int input = 0; input < num_inputs(); ++input) {
    const auto found = std::ranges::find(dims(input), dim);
    if (found == dims(input).end()) continue;
    const int64_t axis = found - dims(input).begin();
    return Emit("Shape", {In(input)}, {{"start", axis}, {"end", axis + 1}});
  }
  return std::nullopt;
}

ValueId Lowering::SizeOfSymbol(const Symbol& symbol) {
  if (const auto direct = SizeOfInputAxis(Dim(symbol))) return *direct;
  for (int input = 0; input < num_inputs(); ++input) {
    for (const Dim& dim : dims(input)) {
      if (dim.terms().size() != 1 || dim.terms()[0].factors != std::vector{symbol}) continue;
      const ValueId scaled = Emit("Sub", {Size(dim), List({dim.offset()})});
      return Emit("Div", {scaled, List({dim.terms()[0].coefficient})});
    }
  }
  throw OpError("its inputs' shapes do not give the size " + symbol.name, /*misfit=*/false);
}

ValueId Lowering::Size(const Dim& dim) {
  if (dim.is_constant()) return List({dim.bound()});
  if (const auto direct = SizeOfInputAxis(dim)) return *direct;
  ValueId sum = List({dim.offset()});
  for (const Dim::Term& term : dim.terms()) {
    ValueId product = List({term.coefficient});
    for (const Symbol& factor : term.factors)
      product = Emit("Mul", {product, SizeOfSymbol(factor)});
    sum = Emit("Add", {sum, product});
  }
  return sum;
}

ValueId Lowering::Sizes(const Shape& dims) {
  const TensorType shaped{.dims = dims};
  if (shaped.is_static()) return List(shaped.Bounds());
  std::vector<ValueId> sizes;
  for (const Dim& dim : dims) sizes.push_back(Size(dim));
  return Emit("Concat", std::move(sizes), {{"axis", 0}});
}

ValueId Lowering::Length(int input) {
  const Dim& length = dims(input).at(0);
  if (length.is_constant()) return List({length.bound()});
  return Emit("Shape", {In(input)}, {{"start", 0}, {"end", 1}});
}

ValueId Lowering::Cast(ValueId value, DType dtype) {
  return Emit("Cast", {value}, {{"to", static_cast<int64_t>(dtype)}});
}

ValueId Lowering::Reshape(ValueId value, const Shape& dims) {
  const auto varies = [](const Dim& dim) { return !dim.is_constant(); };
  if (std::ranges::count_if(dims, varies) > 1 || std::ranges::count(dims, Dim(0)) > 0) {
    return Emit("Reshape", {value, Sizes(dims)}, {{"allowzero", 1}});
  }
  Ints pattern;
  for (const Dim& dim : dims) pattern.push_back(varies(dim) ? -1 : dim.bound());
  return Emit("Reshape", {value, List(pattern)});
}

ValueId Lowering::InAs(int input, const Shape& dims) {
  return this->dims(input) == dims ? In(input) : Reshape(In(input), dims);
}

ValueId Lowering::Transpose(ValueId value, const Ints& permutation) {
  if (std::ranges::is_sorted(permutation)) return value;
  return Emit("Transpose", {value}, {{"perm", permutation}});
}

ValueId Lowering::PerChannel(int input, int64_t rank) {
  return InAs(input, Join({Product(dims(input))}, Shape(ChannelsLast() ? 0 : rank - 2, 1)));
}

ValueId Lowering::StrictIndices(int input) {
  RequireIndices(input);
  return Strict(Cast(In(input), DType::kInt64));
}

ValueId Lowering::Strict(ValueId indices) {
  return Emit("Where", {Emit("Less", {indices, Index(0)}), Index(kUnbounded), indices});
}

ValueId Lowering::ToChannelsFirst(ValueId value, int64_t rank) {
  if (!ChannelsLast()) return value;
  Ints permutation = Iota(0, rank);
  std::rotate(permutation.begin() + 1, permutation.end() - 1, permutation.end());
  return Transpose(value, permutation);
}

ValueId Lowering::FromChannelsFirst(ValueId value, int64_t rank) {
  if (!ChannelsLast()) return value;
  Ints permutation = Iota(0, rank);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return Transpose(value, permutation);
}

}  // namespace kerf::caffe2_ops
