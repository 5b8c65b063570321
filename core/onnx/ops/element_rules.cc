#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_cat.h"
#include "core/onnx/ops/rules.h"

namespace kerf::onnx_ops {
namespace {

Ints OutputDims(const Op& op) { return Constants(Op::Known(op.out().type.dims)); }

// Sets each element of the output from its index.
void Generate(const Op& op, const std::function<Number(Ints)>& element) {
  const Ints dims = OutputDims(op);
  Numbers numbers;
  for (int64_t flat = 0; flat < Op::Known(op.out().count()); ++flat) {
    Ints index(dims.size());
    int64_t rest = flat;
    for (size_t axis = dims.size(); axis-- > 0; rest /= dims[axis]) index[axis] = rest % dims[axis];
    numbers.push_back(element(std::move(index)));
  }
  op.out().numbers = std::move(numbers);
}

// An input's elements, by index.
class Table {
 public:
  Table(const Op& op, size_t input)
      : numbers_(op.numbers(input)), dims_(Constants(op.dims(input))) {}

  const Ints& dims() const { return dims_; }

  const Number& At(const Ints& index) const {
    Op::Require(index.size() == dims_.size());
    int64_t flat = 0;
    for (size_t axis = 0; axis < dims_.size(); ++axis) {
      Op::Require(index[axis] >= 0 && index[axis] < dims_[axis]);
      flat = (flat * dims_[axis]) + index[axis];
    }
    return numbers_.at(flat);
  }

  // For the index of a tensor that this one is broadcast to.
  const Number& Broadcast(Ints index) const {
    Op::Require(index.size() >= dims_.size());
    index.erase(index.begin(), index.end() - std::ssize(dims_));
    for (size_t axis = 0; axis < dims_.size(); ++axis)
      index[axis] = dims_[axis] == 1 ? 0 : index[axis];
    return At(index);
  }

 private:
  Numbers numbers_;
  Ints dims_;
};

// What the output's element type makes of a result. An integer that cannot be negative becomes a
// size of its own, so that all who read it agree on it.
Number Stored(const Op& op, const Number& result, const Numbers& operands) {
  const DType dtype = Op::Known(op.out().type.dtype);
  if (dtype == DType::kFloat32) {
    // A float holds every size that a tensor has in practice.
    if (result.exact() && !result.constant()) return result;
    return result.Map([](double x) { return double{static_cast<float>(x)}; });
  }
  if (dtype == DType::kFloat64) return result;
  if (dtype == DType::kBool) return Number(1) - Equal(result, 0);
  Op::Require(dtype == DType::kInt32 || dtype == DType::kInt64);
  Number integer = result.Rounded(std::trunc);
  const bool wraps = integer.least() < -0x1p31 ||
                     (integer.most() >= 0x1p31 && integer.most() != Number::kInfinity);
  if (dtype == DType::kInt32 && wraps) return {};
  if (integer.exact() || integer.least() < 0) return integer;
  std::string formula = op.node().op;
  for (const Number& operand : operands) {
    const std::optional<Dim>& exact = operand.exact();
    if (!exact) return integer.Named(op.symbols().Fresh(integer.bound()));
    absl::StrAppend(&formula, " ", exact->ToString());
  }
  return integer.Named(op.symbols().Derived(formula, integer.bound()));
}

void Elementwise(const Op& op, size_t inputs,
                 const std::function<Number(const Numbers&)>& compute) {
  Op::Require(!op.node().attrs.contains("broadcast"));  // Before opset 7, it was not NumPy's.
  std::vector<Table> tables;
  tables.reserve(inputs);
  for (size_t i = 0; i < inputs; ++i) tables.emplace_back(op, i);
  Generate(op, [&](const Ints& index) {
    Numbers operands;
    for (const Table& table : tables) operands.push_back(table.Broadcast(index));
    return Stored(op, compute(operands), operands);
  });
}

template <auto kFunction>
void Unary(const Op& op) {
  Elementwise(op, 1, [](const Numbers& x) { return kFunction(x[0]); });
}

template <auto kFunction>
void Folded(const Op& op) {
  Elementwise(op, op.num_inputs(), [](const Numbers& operands) {
    Number result = operands.at(0);
    for (const Number& operand : std::span(operands).subspan(1))
      result = kFunction(result, operand);
    return result;
  });
}

Number Not(const Number& x) { return Number(1) - x; }

// A model that subtracts two sizes of one name counts on their being different.
void Sub(const Op& op) {
  Elementwise(op, 2, [&](const Numbers& x) {
    Number difference = x[0] - x[1];
    SymbolBounds cancelled;
    if (difference.constant()) x[1].exact().value_or(0).AddSymbolsTo(cancelled);
    const auto is_shared = [&](const auto& symbol) {
      return op.symbols().shared.contains(symbol.first);
    };
    if (std::ranges::none_of(cancelled, is_shared)) return difference;
    return Number::Between(x[0].least() - x[1].most(), x[0].most() - x[1].least());
  });
}

void Where(const Op& op) {
  Elementwise(op, 3, [](const Numbers& x) {
    const std::optional<int64_t> condition = x[0].constant();
    return condition ? x[*condition != 0 ? 1 : 2] : Either(x[1], x[2]);
  });
}

void Clip(const Op& op) {
  Op::Require(op.opset() >= 11);
  Elementwise(op, 1, [&](const Numbers& x) {
    const Number raised = op.has(1) ? Max(x[0], op.numbers(1).at(0)) : x[0];
    const Number clipped = op.has(2) ? Min(raised, op.numbers(2).at(0)) : raised;
    // The limits are no part of the formula that would name the result.
    const bool is_size =
        !clipped.exact() && clipped.least() >= 0 && op.out().type.dtype == DType::kInt64;
    return is_size ? clipped.Named(op.symbols().Fresh(clipped.bound())) : clipped;
  });
}

Number Mod(const Number& a, const Number& b) {
  if (a.least() < 0 || b.least() <= 0) return {};
  const std::optional<int64_t> x = a.constant();
  const std::optional<int64_t> y = b.constant();
  return x && y ? Number(*x % *y) : Number::Between(0, std::min(a.most(), b.most()));
}

void SameElements(const Op& op) { op.out().numbers = op.numbers(0); }

void ShapeOf(const Op& op) {
  const Shape& dims = op.dims(0);
  const Walk walk = WalkOf(op.rank(0), op.Int("start", 0), op.Int("end", op.rank(0)), 1);
  op.out().numbers = Numbers(dims.begin() + walk.first, dims.begin() + walk.first + walk.count);
}

void Size(const Op& op) { op.out().numbers = {Number(Product(op.dims(0)))}; }

void ReduceProd(const Op& op) {
  Op::Require(op.out().count() == 1);
  Number product = 1;
  const Numbers factors = op.numbers(0);
  for (const Number& factor : factors) product = product * factor;
  op.out().numbers = {Stored(op, product, factors)};
}

void ConstantOfShape(const Op& op) {
  const Tensor value =
      AttrOf(op.node(), "value", Tensor::Of(DType::kFloat32, {1}, std::vector{0.0F}));
  op.out().numbers = Numbers(Op::Known(op.out().count()), Op::Known(Fact::Of(value).numbers).at(0));
}

void Range(const Op& op) {
  Op::Require(op.out().type.dtype == DType::kInt64);
  Generate(op, [&](const Ints& index) {
    return op.numbers(0).at(0) + (op.numbers(2).at(0) * index.at(0));
  });
}

void Expand(const Op& op) {
  const Table data(op, 0);
  Generate(op, [&](const Ints& index) { return data.Broadcast(index); });
}

void Gather(const Op& op) {
  const Table data(op, 0);
  const Table indices(op, 1);
  const int64_t axis = Op::Axis(op.Int("axis", 0), op.rank(0));
  Generate(op, [&](Ints index) {
    Op::Require(axis + op.rank(1) <= std::ssize(index));
    const auto begin = index.begin() + axis;
    const auto end = begin + op.rank(1);
    const int64_t chosen =
        Op::Axis(Op::Known(indices.At({begin, end}).constant()), data.dims()[axis]);
    index.insert(index.erase(begin, end), chosen);
    return data.At(index);
  });
}

void Concat(const Op& op) {
  const int64_t axis = Op::Axis(op.Int("axis", 1), op.rank(0));
  std::vector<Table> parts;
  parts.reserve(op.num_inputs());
  for (size_t i = 0; i < op.num_inputs(); ++i) parts.emplace_back(op, i);
  Generate(op, [&](Ints index) {
    size_t part = 0;
    while (index.at(axis) >= parts.at(part).dims().at(axis))
      index[axis] -= parts[part++].dims()[axis];
    return parts[part].At(index);
  });
}

void Split(const Op& op) {
  Op::Require(op.rank(0) == 1);
  const Numbers all = op.numbers(0);
  size_t next = 0;
  for (size_t i = 0; i < op.num_outputs(); ++i) {
    Numbers part(Op::Known(op.out(i).count()));
    for (Number& number : part) number = all.at(next++);
    op.out(i).numbers = std::move(part);
  }
}

void Slice(const Op& op) {
  const Table data(op, 0);
  const std::vector<Stride> strides = StridesOf(op);
  Generate(op, [&](Ints index) {
    for (const Stride& stride : strides) {
      const Ints given = Constants(Numbers{stride.start, stride.end, stride.step});
      const Walk walk = WalkOf(data.dims()[stride.axis], given[0], given[1], given[2]);
      int64_t& position = index.at(stride.axis);
      Op::Require(position >= 0 && position < walk.count);
      position = walk.first + (position * given[2]);
    }
    return data.At(index);
  });
}

void Transpose(const Op& op) {
  const Table data(op, 0);
  const Ints permutation = AttrOf(op.node(), "perm", Ints());
  Generate(op, [&](const Ints& index) {
    Ints source(index.rbegin(), index.rend());
    for (size_t axis = 0; axis < permutation.size(); ++axis)
      source.at(permutation[axis]) = index.at(axis);
    return data.At(source);
  });
}

}  // namespace

const Rules& ElementRules() {
  using N = const Number&;
  static const Rules* const kRules = new Rules{
      {"Add", Folded<[](N a, N b) { return a + b; }>},
      {"And", Folded<Min>},
      {"Cast", Unary<[](N x) { return x; }>},
      {"CastLike", Unary<[](N x) { return x; }>},
      {"Ceil", Unary<[](N x) { return x.Rounded(std::ceil); }>},
      {"Clip", Clip},
      {"Concat", Concat},
      {"ConstantOfShape", ConstantOfShape},
      {"Div", Folded<[](N a, N b) { return a / b; }>},
      {"Equal", Folded<Equal>},
      {"Expand", Expand},
      {"Flatten", SameElements},
      {"Floor", Unary<[](N x) { return x.Rounded(std::floor); }>},
      {"Gather", Gather},
      {"Greater", Folded<[](N a, N b) { return Not(AtMost(a, b)); }>},
      {"GreaterOrEqual", Folded<[](N a, N b) { return AtMost(b, a); }>},
      {"Identity", SameElements},
      {"Less", Folded<[](N a, N b) { return Not(AtMost(b, a)); }>},
      {"LessOrEqual", Folded<AtMost>},
      {"Max", Folded<Max>},
      {"Min", Folded<Min>},
      {"Mod", Folded<Mod>},
      {"Mul", Folded<[](N a, N b) { return a * b; }>},
      {"Neg", Unary<[](N x) { return Number(0) - x; }>},
      {"Not", Unary<Not>},
      {"Or", Folded<Max>},
      {"Range", Range},
      {"ReduceProd", ReduceProd},
      {"Reshape", SameElements},
      {"Shape", ShapeOf},
      {"Size", Size},
      {"Slice", Slice},
      {"Split", Split},
      {"Sqrt", Unary<[](N x) { return x.Map(std::sqrt); }>},
      {"Squeeze", SameElements},
      {"Sub", Sub},
      {"Transpose", Transpose},
      {"Unsqueeze", SameElements},
      {"Where", Where},
  };
  return *kRules;
}

}  // namespace kerf::onnx_ops
