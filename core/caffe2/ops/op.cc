#include "core/caffe2/ops/op.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace kerf::caffe2_ops {

const Value& Op::value(int input) const {
  Require(input >= 0 && input < num_inputs(), "has only %d inputs", num_inputs());
  return graph_.value(node_.inputs[input]);
}

const TensorType& Op::type(int input) const {
  if (!has_type(input)) Require(false, "the shape of %s is not known", Quote(value(input).name));
  return graph_.type(node_.inputs[input]);
}

std::string Op::Show(int input) const {
  return absl::StrCat(value(input).role == Value::Role::kWeight ? "weight " : "input ",
                      Quote(value(input).name), " (", type(input).ToString(), ")");
}

const Shape& Op::Elements(int input) const {
  const Value& source = value(input);
  if (source.elements) return *source.elements;
  throw OpError(absl::StrCat("its shape depends on the values of ", Quote(source.name),
                             source.role == Value::Role::kWeight
                                 ? "; add that weight's \"values\" to the spec"
                                 : ", which are not known before a run"),
                /*misfit=*/false);
}

Ints Op::FixedElements(int input) const {
  Ints numbers;
  for (const Dim& element : Elements(input)) numbers.push_back(Fixed(element));
  return numbers;
}

template <typename T>
T Op::Get(std::string_view name, T fallback, std::string_view kind) const {
  const auto found = node_.attrs.find(name);
  if (found == node_.attrs.end()) return fallback;
  // An empty list has no type of its own.
  if constexpr (std::is_same_v<T, std::vector<float>>) {
    if (found->second == Attr(Ints())) return {};
  }
  const T* held = std::get_if<T>(&found->second);
  Require(held != nullptr, "argument '%s' must be %s", name, kind);
  return *held;
}

int64_t Op::Int(std::string_view name, int64_t fallback) const {
  return Get(name, fallback, "an integer");
}

bool Op::Flag(std::string_view name, bool fallback) const {
  return Int(name, fallback ? 1 : 0) != 0;
}

float Op::Float(std::string_view name, float fallback) const {
  return Get(name, fallback, "a float");
}

std::string Op::String(std::string_view name, std::string_view fallback) const {
  return Get(name, std::string(fallback), "a string");
}

Ints Op::IntList(std::string_view name) const { return Get(name, Ints(), "a list of integers"); }

std::vector<float> Op::FloatList(std::string_view name) const {
  return Get(name, std::vector<float>(), "a list of floats");
}

bool Op::ChannelsLast() const {
  const std::string order = String("order", node_.op.starts_with("Int8") ? "NHWC" : "NCHW");
  if (order == "NHWC" || order == "nhwc") return true;
  if (order != "NCHW" && order != "nchw")
    Require(false, "order %s is not NCHW or NHWC", Quote(order));
  return false;
}

int64_t Op::Axis(int64_t axis, int64_t rank) const {
  Require(axis >= -rank && axis < rank, "axis %d is out of range for %d dimensions", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

int64_t Op::Fixed(const Dim& dim) const {
  if (!dim.is_constant()) Require(false, "needs a fixed size where it has %s", dim.ToString());
  return dim.bound();
}

Dim Op::Same(const Dim& first, const Dim& second, int a, int b) const {
  if (first == second) return first;
  const bool first_is_tighter =
      first.is_constant() || (!second.is_constant() && first.bound() <= second.bound());
  const Dim& tight = first_is_tighter ? first : second;
  const Dim& loose = first_is_tighter ? second : first;
  if (loose.is_constant() || tight.offset() > loose.bound()) {
    Misfit(a, b, absl::StrCat("size ", first.ToString(), " is not ", second.ToString()));
  }
  return tight;
}

Shape Op::SameShape(const Shape& first, const Shape& second, int a, int b) const {
  if (first.size() != second.size()) Misfit(a, b, "their ranks differ");
  Shape same;
  for (size_t i = 0; i < first.size(); ++i) same.push_back(Same(first[i], second[i], a, b));
  return same;
}

Shape Op::Broadcast(const Shape& first, const Shape& second, int a, int b) const {
  const size_t rank = std::max(first.size(), second.size());
  Shape result = Join(Shape(rank - first.size(), 1), first);
  const Shape other = Join(Shape(rank - second.size(), 1), second);
  for (size_t i = 0; i < rank; ++i) {
    const Dim x = result[i];
    const Dim& y = other[i];
    if (x == y || y == 1) continue;
    if (x.is_constant() && y.is_constant() && x != 1) Same(x, y, a, b);
    if (x == 1 || y.is_constant()) {
      result[i] = y;
    } else if (!x.is_constant()) {
      // Either may turn out to be 1.
      result[i] = Unknown(std::max(x.bound(), y.bound()), static_cast<int>(i));
    }
  }
  return result;
}

Dim Op::Unknown(int64_t bound, int tag) const {
  return Dim(Symbol{absl::StrCat("n", scope_, node_.outputs.at(0), "_", tag), bound});
}

Dim Op::SeqLength() const {
  const int64_t bound = Int(kMaxSeqArgument, 1);
  Require(bound > 1, "the length of its output has no bound; give one with --max-seq");
  return Dim(Symbol{absl::StrCat(kSeqSymbolPrefix, scope_, node_.outputs.at(0)), bound});
}

void Op::RequireRank(int input, int64_t least, int64_t most) const {
  if (rank(input) >= least && rank(input) <= most) return;
  throw OpError(absl::StrFormat("%s needs %s %d dimensions", Show(input),
                                rank(input) < least ? "at least" : "at most",
                                rank(input) < least ? least : most),
                /*misfit=*/false);
}

void Op::RequireFloat(int input) const {
  if (dtype(input) != DType::kFloat32) Require(false, "%s is not float32", Show(input));
}

void Op::RequireIndices(int input) const {
  if (dtype(input) == DType::kInt32 || dtype(input) == DType::kInt64) return;
  Require(false, "%s is not int32 or int64", Show(input));
}

void Op::Misfit(int a, int b, std::string_view why) const {
  throw OpError(absl::StrCat(Show(a), " does not fit ", Show(b), ", because ", why),
                /*misfit=*/true);
}

Shape Range(const Shape& dims, int64_t begin, int64_t end) {
  return {dims.begin() + begin, dims.begin() + end};
}

Shape Join(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape ToShape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

Ints Iota(int64_t begin, int64_t end) {
  Ints numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace kerf::caffe2_ops
