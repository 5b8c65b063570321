#include "backends/openvino/checks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <openvino/core/model.hpp>
#include <openvino/op/constant.hpp>
#include <openvino/op/shape_of.hpp>
#include <openvino/op/util/binary_elementwise_arithmetic.hpp>
#include <openvino/op/util/binary_elementwise_comparison.hpp>
#include <openvino/op/util/gather_base.hpp>
#include <openvino/runtime/infer_request.hpp>
#include <optional>
#include <unordered_set>
#include <utility>

namespace kerf::openvino {
namespace {

using Check = InnerChecks::Check;
using Kind = Check::Kind;
using Output = ov::Output<ov::Node>;

// Float32 holds every integer up to this.
constexpr double kMostExact = 1 << 24;
// And e to the power of this.
constexpr double kMostExponent = 88;

// Without a branch, so that the compiler uses vectors.
template <typename T, typename Predicate>
bool AnyElement(std::string_view bytes, Predicate holds) {
  T found = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(T); ++i) {
    T element = 0;
    std::memcpy(&element, bytes.data() + (i * sizeof(T)), sizeof(T));
    found |= holds(element) ? 1 : 0;
  }
  return found != 0;
}

struct Range {
  static Range Of(const ov::Tensor& tensor) {
    if (tensor.get_element_type() == ov::element::f32) return Of<float>(tensor);
    return tensor.get_element_type() == ov::element::i32 ? Of<int32_t>(tensor)
                                                         : Of<int64_t>(tensor);
  }

  template <typename T>
  static Range Of(const ov::Tensor& tensor) {
    Range range{.count = static_cast<double>(tensor.get_size())};
    for (const T element : std::span(tensor.data<const T>(), tensor.get_size())) {
      const auto number = static_cast<double>(element);
      range.least = std::min(range.least, std::isnan(number) ? -HUGE_VAL : number);
      range.most = std::max(range.most, number);
      range.has_zero |= number == 0;
    }
    return range;
  }

  double magnitude() const { return std::max({-least, most, 0.0}); }

  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  double count = 0;
  bool has_zero = false;
};

// For the kinds that concern floats.
bool IsInDomain(Kind kind, const Range& operand) {
  if (kind == Kind::kNotNegative) return operand.least >= 0;
  if (kind == Kind::kPositive) return operand.least > 0;
  return kind == Kind::kNotZero ? !operand.has_zero : operand.most <= kMostExponent;
}

std::optional<Range> RangeOfConstant(const Output& value) {
  const auto* constant = ov::as_type<ov::op::v0::Constant>(value.get_node());
  if (constant == nullptr || value.get_element_type() != ov::element::f32) return std::nullopt;
  return Range::Of(constant->get_tensor_view());
}

bool IsConstant(const Output& value, double number) {
  const std::optional<Range> range = RangeOfConstant(value);
  return range && range->least == number && range->most == number;
}

enum class Sign : uint8_t { kAny, kNotNegative, kPositive };

// Enough to see through a normalization, which a check would keep OpenVINO from fusing.
Sign SignOf(const Output& value, int depth = 0) {
  constexpr int kMostDepth = 6;
  if (const std::optional<Range> range = RangeOfConstant(value)) {
    if (range->least < 0) return Sign::kAny;
    return range->has_zero ? Sign::kNotNegative : Sign::kPositive;
  }
  if (depth == kMostDepth) return Sign::kAny;
  const ov::Node& node = *value.get_node();
  const std::string_view type = node.get_type_name();
  const auto sign = [&](size_t input) { return SignOf(node.input_value(input), depth + 1); };
  if (type == "Sqrt") return std::max(sign(0), Sign::kNotNegative);
  if (type == "ReduceMean" || type == "ReduceSum") return std::min(sign(0), Sign::kNotNegative);
  if (type == "Add" && std::min(sign(0), sign(1)) != Sign::kAny) return std::max(sign(0), sign(1));
  const bool squares = (type == "Power" && IsConstant(node.input_value(1), 2)) ||
                       (type == "Multiply" && node.input_value(0) == node.input_value(1));
  return squares ? Sign::kNotNegative : Sign::kAny;
}

bool Holds(const Check& check, ov::InferRequest& request) {
  const Range first = Range::Of(request.get_output_tensor(check.first));
  switch (check.kind) {
    case Kind::kIndices: {
      const ov::Tensor shape = request.get_output_tensor(check.second);
      const auto size = static_cast<double>(shape.data<const int64_t>()[check.axis]);
      return first.least >= -size && first.most < size;
    }
    case Kind::kOperand:
      return 2 * first.magnitude() <= kMostExact;
    case Kind::kSum:
      return first.count * first.magnitude() <= kMostExact;
    case Kind::kProduct:
      return first.magnitude() * Range::Of(request.get_output_tensor(check.second)).magnitude() <=
             kMostExact;
    case Kind::kQuotient:
      return first.least >= 0 && Range::Of(request.get_output_tensor(check.second)).least > 0;
    case Kind::kBits:
      return first.least >= 0 && first.most <= 1;
    case Kind::kNotEmpty:
      return first.least > 0;
    case Kind::kAscends:
      return first.most < Range::Of(request.get_output_tensor(check.second)).least;
    default:
      return IsInDomain(check.kind, first);
  }
}

class Instrumenter {
 public:
  explicit Instrumenter(ov::Model& model) : model_(model) {}

  std::vector<Check> Run() && {
    for (const std::shared_ptr<ov::Node>& node : model_.get_ordered_ops()) {
      const std::string_view type = node->get_type_name();
      const auto is_data = [&](const Output& input) { return data_.contains(input.get_node()); };
      const bool reads_data = std::ranges::any_of(node->input_values(), is_data);
      if (type == "Parameter" || (reads_data && type != "ShapeOf")) data_.insert(node.get());
      if (const auto* gather = ov::as_type<ov::op::util::GatherBase>(node.get()))
        CheckGather(*gather);
      if (type == "Range")
        checks_.push_back(
            {Kind::kAscends, Watch(node->input_value(0)), Watch(node->input_value(1))});
      if ((type == "Slice" || type == "StridedSlice") &&
          node->get_output_partial_shape(0).is_dynamic())
        checks_.push_back({Kind::kNotEmpty, ShapeOf(node->output(0))});
      // Sizes are small, and OpenVINO must be free to follow them when it fuses ops.
      if (!reads_data) continue;
      CheckIntegers(*node);
      if (node->get_input_element_type(0) == ov::element::f32) CheckDomain(*node);
    }
    return std::move(checks_);
  }

 private:
  size_t Watch(const Output& value) {
    const auto [entry, is_new] = positions_.try_emplace(value, model_.get_results().size());
    if (is_new) model_.add_results({std::make_shared<ov::op::v0::Result>(value)});
    return entry->second;
  }

  size_t ShapeOf(const Output& value) {
    return Watch(std::make_shared<ov::op::v3::ShapeOf>(value));
  }

  void CheckGather(const ov::op::util::GatherBase& gather) {
    const Output table = gather.input_value(0);
    const Output indices = gather.input_value(1);
    const ov::PartialShape& shape = table.get_partial_shape();
    if (ov::is_type<ov::op::v0::Constant>(indices.get_node()) && shape.is_static() &&
        IsWithin(indices, shape[gather.get_axis()].get_length()))
      return;
    checks_.push_back({Kind::kIndices, Watch(indices), ShapeOf(table), gather.get_axis()});
  }

  static bool IsWithin(const Output& constant, int64_t size) {
    return std::ranges::all_of(
        ov::as_type<ov::op::v0::Constant>(constant.get_node())->cast_vector<int64_t>(),
        [&](int64_t index) { return index >= -size && index < size; });
  }

  // Many of its kernels turn a NaN into a number, so one that arises inside may reach no output.
  void CheckDomain(const ov::Node& node) {
    const std::string_view type = node.get_type_name();
    if (type == "Sqrt") Require(Kind::kNotNegative, node.input_value(0));
    if (type == "Log") Require(Kind::kPositive, node.input_value(0));
    if (type == "Divide") Require(Kind::kNotZero, node.input_value(1));
    if (type == "Exp") Require(Kind::kExponent, node.input_value(0));
    if (type == "Power" && !IsConstant(node.input_value(1), 2) &&
        !IsConstant(node.input_value(1), 3))
      Require(Kind::kPositive, node.input_value(0));
  }

  void Require(Kind kind, const Output& operand) {
    const std::optional<Range> constant = RangeOfConstant(operand);
    const Sign needed = kind == Kind::kNotNegative ? Sign::kNotNegative : Sign::kPositive;
    const bool is_proved = constant ? IsInDomain(kind, *constant)
                                    : kind != Kind::kExponent && SignOf(operand) >= needed;
    if (!is_proved) checks_.push_back({kind, Watch(operand)});
  }

  void CheckIntegers(const ov::Node& node) {
    const std::string_view type = node.get_type_name();
    const ov::element::Type from = node.get_input_element_type(0);
    const auto watch = [&](size_t input) { return Watch(node.input_value(input)); };
    if (type == "Convert" || type == "ConvertLike") {
      const ov::element::Type to = node.get_output_element_type(0);
      if (from == ov::element::f32 && to.is_integral_number())
        checks_.push_back({Kind::kOperand, watch(0)});
      if (from.is_integral_number() && to == ov::element::boolean)
        checks_.push_back({Kind::kBits, watch(0)});
      return;
    }
    if (!from.is_integral_number()) return;
    if (type == "Multiply") checks_.push_back({Kind::kProduct, watch(0), watch(1)});
    if (type == "Divide") checks_.push_back({Kind::kQuotient, watch(0), watch(1)});
    if (type == "ReduceSum" || type == "CumSum") checks_.push_back({Kind::kSum, watch(0)});
    const bool is_binary = ov::is_type<ov::op::util::BinaryElementwiseArithmetic>(&node) ||
                           ov::is_type<ov::op::util::BinaryElementwiseComparison>(&node);
    if (is_binary) checks_.push_back({Kind::kOperand, watch(1)});
    if (is_binary || type.starts_with("Reduce") || type == "Abs" || type == "Clamp" ||
        type == "Negative")
      checks_.push_back({Kind::kOperand, watch(0)});
  }

  ov::Model& model_;
  // The nodes whose results depend on the inputs' elements, and not only on their sizes.
  std::unordered_set<const ov::Node*> data_;
  std::map<Output, size_t> positions_;
  std::vector<Check> checks_;
};

}  // namespace

std::string_view CheckTensor(const TensorView& tensor) {
  constexpr uint32_t kExponent = 0x7F800000;
  if (tensor.bytes.empty()) return "a tensor is empty";
  if (tensor.dtype == DType::kFloat32 && AnyElement<uint32_t>(tensor.bytes, [](uint32_t bits) {
        return (bits & kExponent) == kExponent;
      }))
    return "a number is not finite";
  if (tensor.dtype == DType::kInt64 && AnyElement<int64_t>(tensor.bytes, [](int64_t number) {
        return !std::in_range<int32_t>(number);
      }))
    return "an integer has more than 32 bits";
  return "";
}

InnerChecks InnerChecks::AddTo(ov::Model& model) {
  InnerChecks all;
  all.checks_ = Instrumenter(model).Run();
  return all;
}

std::string_view InnerChecks::Judge(ov::InferRequest& request) const {
  for (const Check& check : checks_) {
    if (Holds(check, request)) continue;
    if (check.kind == Kind::kNotEmpty || check.kind == Kind::kAscends) return "a tensor is empty";
    if (check.kind >= Kind::kNotNegative) return "a number is not finite";
    return check.kind == Kind::kIndices ? "an index is out of range"
                                        : "integer arithmetic may not be exact";
  }
  return "";
}

}  // namespace kerf::openvino
