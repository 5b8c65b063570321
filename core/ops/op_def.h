#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>

#include "core/ops/lowering.h"
#include "core/ops/op.h"

namespace kerf::ops {

// What a shape rule knows of one output.
struct Result {
  // NOLINTNEXTLINE(google-explicit-constructor): most rules return plain types.
  Result(TensorType type, std::optional<Shape> elements = std::nullopt)
      : type(std::move(type)), elements(std::move(elements)) {}

  TensorType type;
  std::optional<Shape> elements;
};
using Results = std::vector<Result>;

// What an op expects of a net input that it reads.
struct Expectation {
  int input;
  // How the first dimension varies.
  DimKind rows;
  // For an input that has no hint: its type, but for the first dimension, which comes from `rows`.
  DType dtype;
  Shape row_dims;
  // Whether `rows` also overrides what the size in a hint suggests.
  bool overrides_hint = false;
  // The input whose first dimension this one shares, or -1.
  int rows_like = -1;
};

struct Arity {
  int least = 1;
  int most = 1;
};
inline constexpr int kAny = std::numeric_limits<int>::max();

// All that kerf knows of one Caffe2 op type. Rules give up by throwing OpError.
struct OpDef {
  std::string name;
  Arity inputs;
  Arity outputs;
  // The outputs' types, in order. Outputs past the end of the list hold no tensor.
  std::function<Results(const Op&)> infer;
  // Empty for an op that always stays on the host.
  std::function<void(Lowering&)> lower;
  // Sees only the inputs whose types are known so far.
  std::function<std::vector<Expectation>(const Op&)> expects;
  // Whether outputs after the first are by-products, which a net that declares no outputs does not
  // return.
  bool has_by_products = false;
};

// Null for an op that kerf does not know.
const OpDef* FindOp(const Node& node);

// Sorted by name.
std::span<const OpDef> AllOps();

}  // namespace kerf::ops
