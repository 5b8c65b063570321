#include <algorithm>

#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Which axes an op reduces.
struct Axes {
  Shape Reduced(const Shape& dims) const {
    Shape result;
    for (int64_t i = 0; i < std::ssize(dims); ++i) {
      if (std::ranges::count(list, i) == 0) {
        result.push_back(dims[i]);
      } else if (keep) {
        result.emplace_back(1);
      }
    }
    return result;
  }

  Ints list;  // Ascending.
  bool keep = false;
};
using AxesRule = std::function<Axes(const Op&)>;

Axes Listed(const Op& op) {
  Axes axes{op.IntList("axes"), op.Flag("keepdims", true)};
  if (axes.list.empty()) axes.list = Iota(0, op.rank(0));
  for (int64_t& axis : axes.list) axis = op.Axis(axis, op.rank(0));
  std::ranges::sort(axes.list);
  op.Require(std::ranges::adjacent_find(axes.list) == axes.list.end(), "lists an axis twice");
  return axes;
}

int64_t HowMany(const Op& op) {
  const int64_t count = op.Int("num_reduce_dim", 1);
  op.Require(count >= 0 && count <= op.rank(0), "cannot reduce %d dimensions", count);
  return count;
}

Axes Front(const Op& op) { return {Iota(0, HowMany(op))}; }
Axes Back(const Op& op) { return {Iota(op.rank(0) - HowMany(op), op.rank(0))}; }
Axes All(const Op& op) { return {Iota(0, op.rank(0))}; }
Axes AllButRows(const Op& op) { return {Iota(std::min<int64_t>(1, op.rank(0)), op.rank(0))}; }

AxesRule OfMatrices(int64_t axis) {
  return [axis](const Op& op) {
    op.RequireRank(0, 3, 3);
    return Axes{{axis}};
  };
}

Axes AllButChannels(const Op& op) {
  op.RequireRank(0, 3, 5);
  Ints list = Iota(0, op.rank(0));
  list.erase(op.ChannelsLast() ? list.end() - 1 : list.begin() + 1);
  return {list};
}

// An op whose outputs all have the reduced shape. If the rows are among the axes, no output has
// them, so `rows_independent` is not asked.
OpDef Reduction(const std::string& name, const AxesRule& axes,
                const std::function<Values(Lowering&, const Axes&)>& lower, int outputs = 1) {
  return {.name = name,
          .inputs = {1, name.starts_with("ReduceFront") || name.starts_with("ReduceBack") ? 2 : 1},
          .outputs = {outputs, outputs},
          .infer =
              [axes, outputs](const Op& op) {
                return Results(outputs, TensorType{op.dtype(0), axes(op).Reduced(op.dims(0))});
              },
          .lower =
              [axes, lower](Lowering& op) {
                op.Require(op.num_inputs() == 1, "has a lengths input");
                return lower(op, axes(op));
              },
          .rows_independent = Always};
}

OpDef Plain(const std::string& name, const AxesRule& axes, const std::string& kind) {
  OpDef def = Reduction(name, axes, [kind](Lowering& op, const Axes& over) {
    const ValueId result = op.Reduce(kind, op.In(0), over.list, over.keep);
    const auto varies = [&](int64_t axis) { return !op.dims(0)[axis].is_constant(); };
    if ((kind != "Max" && kind != "Min") || std::ranges::none_of(over.list, varies)) return result;
    // Of no values at all, ONNX gives an infinity. Caffe2 gives the last float before it, or 0.
    const float largest = std::numeric_limits<float>::max();
    const float of_none = op.node().op != "Reduce" + kind ? 0 : largest;
    const ValueId empty = op.Emit("Equal", {op.Emit("Size", {op.In(0)}), op.Index(0)});
    return op.Emit("Where", {empty, op.Scalar(kind == "Max" ? -of_none : of_none), result});
  });
  if (def.inputs.most > 1) def.limits = "a lengths input";
  return def;
}

ValueId SumOrMean(Lowering& op, ValueId x, const Axes& axes) {
  return op.Reduce(op.Flag("average") ? "Mean" : "Sum", x, axes.list, axes.keep);
}

ValueId Squares(Lowering& op) { return op.Mul(op.In(0), op.In(0)); }

Values Moments(Lowering& op, const Axes& axes) {
  const ValueId centred = op.Emit("Sub", {op.In(0), op.Reduce("Mean", op.In(0), axes.list, true)});
  return {op.Reduce("Mean", op.In(0), axes.list, axes.keep),
          op.Reduce("Mean", op.Mul(centred, centred), axes.list, axes.keep)};
}

// The mean or the sum of the values and of their squares, for each channel.
OpDef ChannelPowers(const std::string& name, const std::string& kind) {
  const auto lower = [kind](Lowering& op, const Axes& axes) -> Values {
    return {op.Reduce(kind, op.In(0), axes.list, false),
            op.Reduce(kind, Squares(op), axes.list, false)};
  };
  return Reduction(name, AllButChannels, lower, 2);
}

Values LowerLpNorm(Lowering& op) {
  const int64_t p = op.Int("p", 2);
  op.Require(p == 1 || p == 2, "its p is not 1 or 2");
  const ValueId powers = p == 1 ? op.Emit("Abs", {op.In(0)}) : Squares(op);
  return op.Reshape(SumOrMean(op, powers, All(op)), {1});
}

// ONNX Runtime's ArgMax fails on an empty tensor, and its TopK divides by zero. So they get one
// more slice of `filler` along each axis that varies, and the results are cut back.
ValueId NeverEmpty(Lowering& op, float filler) {
  if (op.type(0).is_static()) return op.In(0);
  Ints pads(op.rank(0), 0);
  for (const Dim& dim : op.dims(0)) pads.push_back(dim.is_constant() ? 0 : 1);
  return op.Emit("Pad", {op.In(0), op.List(pads), op.Scalar(filler)});
}

ValueId CutBack(Lowering& op, ValueId result) {
  for (int axis = 0; axis < std::ssize(op.OutputDims()); ++axis) {
    const Dim& dim = op.OutputDims()[axis];
    if (!dim.is_constant()) result = op.Slice(result, axis, 0, dim);
  }
  return result;
}

Axes OneAxis(const Op& op) {
  return {{op.Axis(op.Int("axis", -1), op.rank(0))}, op.Flag("keepdims", true)};
}

OpDef ArgExtreme(const std::string& name) {
  return {.name = name,
          .infer = [](const Op& op) -> Results {
            return {TensorType{DType::kInt64, OneAxis(op).Reduced(op.dims(0))}};
          },
          .lower =
              [name](Lowering& op) {
                const Axes axes = OneAxis(op);
                const ValueId input = NeverEmpty(op, name == "ArgMax" ? -kInfinity : kInfinity);
                return CutBack(op,
                               op.Emit(name, {input},
                                       {{"axis", axes.list[0]}, {"keepdims", axes.keep ? 1 : 0}}));
              },
          .rows_independent = Always};
}

int64_t KOf(const Op& op) {
  const Ints k = op.num_inputs() > 1 ? op.FixedElements(1) : Ints{op.Int("k", -1)};
  op.Require(k.size() == 1 && k[0] > 0, "its k is not one positive number");
  return k[0];
}

Results InferTopK(const Op& op) {
  const Shape dims = With(op.dims(0), OneAxis(op).list[0], KOf(op));
  return {TensorType{op.dtype(0), dims}, TensorType{DType::kInt64, dims},
          TensorType{DType::kInt64, {Product(dims)}}};
}

Values LowerTopK(Lowering& op) {
  const int64_t axis = OneAxis(op).list[0];
  op.Require(op.num_outputs() == 2, "has flattened indices");
  op.Require(op.dims(0)[axis].offset() >= KOf(op), "may have fewer than k values to choose from");
  op.Require(op.type(0).MaxBytes() > 0, "its input is empty");
  const auto top =
      op.EmitMany("TopK", {NeverEmpty(op, -kInfinity), op.List({KOf(op)})}, 2, {{"axis", axis}});
  return {CutBack(op, top[0]), CutBack(op, top[1])};
}

}  // namespace

std::vector<OpDef> ReductionOps() {
  std::vector<OpDef> ops = {
      Plain("ReduceTailSum", AllButRows, "Sum"),
      Plain("RowwiseMax", OfMatrices(2), "Max"),
      Plain("ColwiseMax", OfMatrices(1), "Max"),
      Reduction("SumElements", All,
                [](Lowering& op, const Axes& axes) { return SumOrMean(op, op.In(0), axes); }),
      Reduction("SumSqrElements", All,
                [](Lowering& op, const Axes& axes) { return SumOrMean(op, Squares(op), axes); }),
      Reduction("Moments", Listed, Moments, 2),
      ChannelPowers("BatchMoments", "Mean"),
      ChannelPowers("ChannelStats", "Sum"),
      ArgExtreme("ArgMax"),
      ArgExtreme("ArgMin"),
      {.name = "LpNorm",
       .infer = [](const Op& op) -> Results { return {TensorType{op.dtype(0), {1}}}; },
       .lower = LowerLpNorm},
      {.name = "TopK",
       .inputs = {1, 2},
       .outputs = {2, 3},
       .infer = InferTopK,
       .lower = LowerTopK,
       .rows_independent = Always,
       .limits = "flattened indices; fewer than k values"},
  };
  for (const std::string kind : {"Sum", "Mean", "Max", "Min", "L1", "L2"}) {
    ops.push_back(Plain("Reduce" + kind, Listed, kind));
  }
  for (const std::string kind : {"Sum", "Mean", "Max"}) {
    ops.push_back(Plain("ReduceFront" + kind, Front, kind));
    ops.push_back(Plain("ReduceBack" + kind, Back, kind));
  }
  return ops;
}

}  // namespace kerf::caffe2_ops
