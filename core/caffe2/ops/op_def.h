#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>

#include "core/caffe2/ops/lowering.h"
#include "core/caffe2/ops/op.h"
#include "core/ir/dialect.h"

namespace kerf::caffe2_ops {

// NOLINTBEGIN(google-explicit-constructor): most rules return one plain type or value.

// What a shape rule knows of one output.
struct Result {
  Result(TensorType type, std::optional<Shape> elements = std::nullopt)
      : type(std::move(type)), elements(std::move(elements)) {}

  TensorType type;
  std::optional<Shape> elements;
};
using Results = std::vector<Result>;

// What a lowering computes for each output.
struct Values {
  Values(ValueId only) : ids{only} {}
  Values(std::initializer_list<ValueId> all) : ids(all) {}
  Values(std::vector<ValueId> all) : ids(std::move(all)) {}

  std::vector<ValueId> ids;
};

// NOLINTEND(google-explicit-constructor)

// What an op expects of a net input that it reads.
struct Expectation {
  int input;
  // How the first dimension varies.
  DimKind rows;
  // The type of an input that has no hint. A first dimension of the kind `rows` goes before it,
  // unless that is kUnknown.
  TensorType rest;
  // Whether `rows` also overrides what the size in a hint suggests.
  bool overrides_hint = false;
  // Whether `rest` is known.
  bool assume = true;
};

struct Arity {
  int least = 1;
  int most = 1;
};
inline constexpr int kAny = std::numeric_limits<int>::max();

using ShapeRule = std::function<Results(const Op&)>;
using LoweringRule = std::function<Values(Lowering&)>;

// All that kerf knows of one Caffe2 op type. Rules give up by throwing OpError.
struct OpDef {
  std::string name;
  Arity inputs;
  Arity outputs;
  // The outputs' types, in order. Outputs past the end of the list hold no tensor.
  ShapeRule infer;
  // Empty for an op that always stays on the host.
  LoweringRule lower;
  // Asked only when nothing but first dimensions vary, in the outputs too: whether each row of the
  // outputs depends on no other row, and rows of zeros are valid. If not, the proof reads its
  // lowering.
  std::function<bool(const Op&)> rows_independent;
  std::optional<Segments> segments;
  // For matrix products and convolutions: how many products go into each element of the output.
  std::function<Dim(const Op&)> depth;
  // Sees only the inputs whose types are known so far.
  std::function<std::vector<Expectation>(const Op&)> expects;
  // Whether the lowering takes a first input that is not float32.
  bool any_dtype = false;
  // Whether outputs after the first are by-products, which a net that declares no outputs does not
  // return.
  bool has_by_products = false;
  Offload offload = Offload::kAlways;
  // Whether the rules call Op::SeqLength.
  bool needs_max_seq = false;
  // For docs/ops.md: the forms of the op that stay on the host.
  std::string_view limits;
};

// Rules that many ops share.
Results LikeInput(const Op& op);
Values ReshapeToOutput(Lowering& op);
bool Always(const Op& op);

struct Family {
  std::string_view title;
  std::vector<OpDef> ops;
};
std::span<const Family> AllFamilies();

// Null for an op that kerf does not know.
const OpDef* FindOp(const Node& node);

// Runs the op's shape rule, with the checks that all ops share. Throws OpError.
Results Infer(const OpDef& def, const Op& op);

// Puts what Infer found on the node's outputs.
void Assign(Results results, const Node& node, Graph& graph);

}  // namespace kerf::caffe2_ops
