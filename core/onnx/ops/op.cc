#include "core/onnx/ops/op.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace kerf::onnx_ops {
namespace {

template <typename T>
Numbers NumbersOf(const Tensor& tensor) {
  Numbers numbers;
  for (const T element : tensor.Elements<T>()) {
    if constexpr (std::is_integral_v<T>) {
      numbers.emplace_back(int64_t{element});
    } else {
      numbers.push_back(Number::Between(element, element));
    }
  }
  return numbers;
}

template <typename T>
std::optional<Tensor> TensorOf(DType dtype, const Shape& dims, const Numbers& numbers) {
  std::vector<T> elements;
  for (const Number& number : numbers) {
    const std::optional<int64_t> integer = number.constant();
    if (!integer && (std::is_integral_v<T> || number.least() != number.most())) return std::nullopt;
    elements.push_back(integer ? static_cast<T>(*integer) : static_cast<T>(number.least()));
  }
  return Tensor::Of(dtype, Constants(dims), elements);
}

}  // namespace

Fact Fact::Of(const Tensor& constant) {
  Fact fact{.type = {.dtype = constant.dtype, .dims = constant.type().dims}, .contents = &constant};
  if (!fact.count()) return fact;
  if (constant.dtype == DType::kInt64) fact.numbers = NumbersOf<int64_t>(constant);
  if (constant.dtype == DType::kInt32) fact.numbers = NumbersOf<int32_t>(constant);
  if (constant.dtype == DType::kBool) fact.numbers = NumbersOf<uint8_t>(constant);
  if (constant.dtype == DType::kFloat32) fact.numbers = NumbersOf<float>(constant);
  if (constant.dtype == DType::kFloat64) fact.numbers = NumbersOf<double>(constant);
  return fact;
}

std::optional<int64_t> Fact::count() const {
  const auto few = [](const Dim& dim) { return dim.is_constant() && dim.bound() <= kMaxFollowed; };
  if (!type.dtype || !type.dims || !std::ranges::all_of(*type.dims, few)) return std::nullopt;
  const Dim count = Product(*type.dims);
  return few(count) ? std::optional(count.bound()) : std::nullopt;
}

std::optional<Tensor> Fact::AsConstant() const {
  if (contents != nullptr) return *contents;
  if (!numbers || !type.dims) return std::nullopt;
  if (type.dtype == DType::kInt64) return TensorOf<int64_t>(DType::kInt64, *type.dims, *numbers);
  if (type.dtype == DType::kInt32) return TensorOf<int32_t>(DType::kInt32, *type.dims, *numbers);
  if (type.dtype == DType::kFloat32) return TensorOf<float>(DType::kFloat32, *type.dims, *numbers);
  return std::nullopt;
}

Dim Symbols::Fresh(int64_t bound, std::string_view own_prefix) {
  return bound <= 0 ? Dim(0) : Dim(Symbol{absl::StrCat(own_prefix, count_++), bound});
}

Dim Symbols::Derived(const std::string& formula, int64_t bound) {
  const auto [entry, is_new] = derived_.try_emplace(formula);
  if (is_new) entry->second = Fresh(bound);
  return entry->second;
}

Dim Symbols::SizeOf(const Number& number) {
  const std::optional<Dim>& exact = number.exact();
  if (!exact) return number.bound() == kUnbounded ? Dim::Unknown() : Fresh(number.bound());
  return exact->offset() >= 0 ? *exact : Derived(exact->ToString(), Number(*exact).bound());
}

Dim Symbols::Broadcast(const Dim& a, const Dim& b) {
  if (a == 1 || (b.is_constant() && b != 1)) return b;
  if (b == 1 || a.is_constant() || a == b) return a;
  if (a.is_unknown() || b.is_unknown()) return Dim::Unknown();
  const std::string first = a.ToString();
  const std::string second = b.ToString();
  return Derived(absl::StrCat("broadcast ", std::min(first, second), " ", std::max(first, second)),
                 std::max(a.bound(), b.bound()));
}

Shape Symbols::Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape dims = a;
  const size_t skipped = a.size() - b.size();
  for (size_t i = 0; i < b.size(); ++i) dims[skipped + i] = Broadcast(a[skipped + i], b[i]);
  return dims;
}

const Fact& Op::in(size_t input) const {
  Require(has(input));
  return inputs_[input];
}

const Shape& Op::dims(size_t input) const {
  const std::optional<Shape>& dims = in(input).type.dims;
  if (!dims) throw NotKnown();
  return *dims;
}

Numbers Op::numbers(size_t input) const {
  const Fact& fact = in(input);
  return fact.numbers ? *fact.numbers : Numbers(Known(fact.count()));
}

std::optional<Numbers> Op::List(std::string_view attribute, size_t input) const {
  if (has(input)) return numbers(input);
  if (!node_.attrs.contains(attribute)) return std::nullopt;
  const Ints list = AttrOf(node_, attribute, Ints());
  return Numbers(list.begin(), list.end());
}

Ints Op::Axes(size_t input, int64_t rank) const {
  const std::optional<Numbers> given = List("axes", input);
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (given) axes = Constants(*given);
  for (int64_t& axis : axes) axis = Axis(axis, rank);
  return axes;
}

int64_t Op::Axis(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank);
  return axis < 0 ? axis + rank : axis;
}

void Op::Refine(const Shape& dims, size_t output) const {
  std::optional<Shape>& known = out(output).type.dims;
  if (!known) known = dims;
  Require(known->size() == dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    if ((*known)[i].is_unknown()) (*known)[i] = dims[i];
  }
}

Ints Constants(const Numbers& numbers) {
  Ints constants;
  for (const Number& number : numbers) constants.push_back(Op::Known(number.constant()));
  return constants;
}

Ints Constants(const Shape& dims) { return Constants(Numbers(dims.begin(), dims.end())); }

}  // namespace kerf::onnx_ops
