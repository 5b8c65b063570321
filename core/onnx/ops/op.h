#pragma once

#include <exception>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/onnx/ops/number.h"
#include "core/onnx/types.h"

namespace kerf::onnx_ops {

using Ints = std::vector<int64_t>;
using Numbers = std::vector<Number>;

// The most elements that are followed through a tensor.
inline constexpr int64_t kMaxFollowed = 256;

// All that inference knows of a value.
struct Fact {
  static Fact Of(const Tensor& constant);

  // The number of elements, if it is constant and few enough to follow.
  std::optional<int64_t> count() const;
  // The whole tensor, if it is the same in every run and known.
  std::optional<Tensor> AsConstant() const;

  OnnxType type;
  // The elements in order, if anything is known of them.
  std::optional<Numbers> numbers;
  const Tensor* contents = nullptr;
};
using Facts = std::vector<Fact>;

// Makes the symbols for sizes that are no polynomial in other sizes.
class Symbols {
 public:
  // A size of its own, from 0 to `bound`.
  Dim Fresh(int64_t bound) { return Fresh(bound, prefix); }
  Dim Fresh(int64_t bound, std::string_view own_prefix);
  // A size that `formula` determines, so that equal formulas give the same symbol.
  Dim Derived(const std::string& formula, int64_t bound);
  // The number as a size, which is never negative.
  Dim SizeOf(const Number& number);
  Dim Broadcast(const Dim& a, const Dim& b);
  Shape Broadcast(const Shape& a, const Shape& b);

  // The symbols that stand for several inputs' dimensions, which are only declared to be equal.
  std::set<std::string> shared;
  // Whether sizes must hold in every run, and not just in those that can be expected.
  bool proving = false;
  std::string prefix = "n";

 private:
  int count_ = 0;
  absl::flat_hash_map<std::string, Dim> derived_;
};

template <typename T>
T AttrOf(const Node& node, std::string_view name, const T& fallback) {
  const auto found = node.attrs.find(name);
  const T* value = found == node.attrs.end() ? nullptr : std::get_if<T>(&found->second);
  return value != nullptr ? *value : fallback;
}

// How a rule gives up, for want of a fact or because the op is malformed. Rules may also give up by
// indexing with at().
class NotKnown : public std::exception {};

// What a rule sees of an op: the facts of its inputs, and those of its outputs as far as the op's
// schema gave them. Accessors throw NotKnown.
class Op {
 public:
  Op(const Node& node, int64_t opset, std::span<const Fact> inputs, Facts& outputs,
     Symbols& symbols)
      : node_(node), opset_(opset), inputs_(inputs), outputs_(outputs), symbols_(symbols) {}

  static void Require(bool holds) {
    if (!holds) throw NotKnown();
  }
  template <typename T>
  static T Known(std::optional<T> value) {
    if (!value) throw NotKnown();
    return *std::move(value);
  }

  const Node& node() const { return node_; }
  int64_t opset() const { return opset_; }
  Symbols& symbols() const { return symbols_; }
  size_t num_inputs() const { return inputs_.size(); }
  size_t num_outputs() const { return outputs_.size(); }

  bool has(size_t input) const { return input < inputs_.size() && node_.inputs[input] != kNoValue; }
  const Fact& in(size_t input) const;
  const Shape& dims(size_t input) const;
  int64_t rank(size_t input) const { return std::ssize(dims(input)); }
  // Those that are not known can be any number.
  Numbers numbers(size_t input) const;
  // A list that old opsets give as an attribute and new ones as an input. Nothing if it is absent.
  std::optional<Numbers> List(std::string_view attribute, size_t input) const;
  // The same for constant axes below `rank`, counted from the front. All of them if it is absent.
  Ints Axes(size_t input, int64_t rank) const;

  int64_t Int(std::string_view name, int64_t fallback) const {
    return AttrOf(node_, name, fallback);
  }
  // `axis`, which may count from the back, as an index below `rank`.
  static int64_t Axis(int64_t axis, int64_t rank);

  Fact& out(size_t output = 0) const { return outputs_.at(output); }
  // Takes from `dims` what is not known of the output's shape yet.
  void Refine(const Shape& dims, size_t output = 0) const;

 private:
  const Node& node_;
  int64_t opset_;
  std::span<const Fact> inputs_;
  Facts& outputs_;
  Symbols& symbols_;
};

Ints Constants(const Numbers& numbers);
Ints Constants(const Shape& dims);

using Rule = void (*)(const Op&);
using Rules = absl::flat_hash_map<std::string_view, Rule>;

}  // namespace kerf::onnx_ops
