#include "core/onnx/fuse/facts.h"
#include "core/onnx/fuse/match.h"
#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::fuse {
namespace {

using onnx_ops::AttrOf;
using onnx_ops::Ints;

// Old opsets have them as an attribute.
Ints AxesOf(const Graph& graph, const Node& reduction) {
  if (reduction.inputs.size() < 2 || reduction.inputs[1] == kNoValue)
    return AttrOf(reduction, "axes", Ints());
  const Tensor* axes = onnx_ops::ConstantOf(graph, reduction.inputs[1]);
  return axes == nullptr ? Ints() : axes->Integers().value_or(Ints());
}

bool AddGather(const Graph& graph, ValueId rows, Match& match) {
  const Node* cast = ProducerOf(graph, rows, {"Cast"});
  const bool widens = cast != nullptr && CastsTo(*cast, DType::kFloat32);
  const Node* gather = ProducerOf(graph, widens ? cast->inputs[0] : rows, {"Gather"}, 2);
  if (gather == nullptr || !GathersRows(*gather) || !IsTable(graph, gather->inputs[0]))
    return false;
  const TensorType* indices = ProvenType(graph, gather->inputs[1]);
  if (indices == nullptr || indices->dims.empty() || !HoldsIndices(graph, gather->inputs[1]))
    return false;
  match.table = gather->inputs[0];
  match.indices = gather->inputs[1];
  match.dtype = widens ? DType::kFloat32 : graph.type(match.table).dtype;
  match.gathered = {gather->outputs[0]};
  return true;
}

// They must be the same for all columns of a row.
bool AddWeights(const Graph& graph, ValueId weights, Match& match) {
  const TensorType* type = ProvenType(graph, weights);
  if (type == nullptr || type->dtype != match.dtype ||
      type->dims.size() > graph.type(match.indices).dims.size() + 1 ||
      (!type->dims.empty() && type->dims.back() != 1))
    return false;
  match.form.weighted = true;
  match.weights = weights;
  return true;
}

bool AddRows(const Graph& graph, ValueId rows, Match& match) {
  const Node* product = ProducerOf(graph, rows, {"Mul"}, 2);
  if (product == nullptr) return AddGather(graph, rows, match);
  const auto in_order = [&](ValueId gathered, ValueId weights) {
    return AddGather(graph, gathered, match) && AddWeights(graph, weights, match);
  };
  return in_order(product->inputs[0], product->inputs[1]) ||
         in_order(product->inputs[1], product->inputs[0]);
}

}  // namespace

std::optional<Match> MatchReducedGather(const Graph& graph, const Node& last) {
  const std::optional<lookup_op::Pooling> pooling = PoolingOf(last);
  Match match;
  if (!pooling || !AddRows(graph, last.inputs[0], match)) return std::nullopt;
  const Ints axes = AxesOf(graph, last);
  if (axes != Ints{-2} && axes != Ints{std::ssize(graph.type(match.indices).dims) - 1})
    return std::nullopt;
  match.form.pooling = *pooling;
  match.form.keeps_axis = AttrOf<int64_t>(last, "keepdims", 1) != 0;
  match.result = last.outputs[0];
  return match;
}

}  // namespace kerf::fuse
