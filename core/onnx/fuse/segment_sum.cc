#include <algorithm>
#include <functional>

#include "core/onnx/fuse/facts.h"
#include "core/onnx/fuse/match.h"
#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::fuse {
namespace {

using lookup_op::Storage;
using onnx_ops::Ints;
using Pattern = std::function<bool(ValueId)>;

// Takes any value the first time, and then only that one.
Pattern Bind(ValueId& slot) {
  return [&slot](ValueId id) { return (slot == kNoValue ? slot = id : slot) == id; };
}

Pattern Either(Pattern first, Pattern second) {
  return [first = std::move(first), second = std::move(second)](ValueId id) {
    return first(id) || second(id);
  };
}

// Each of these is the pattern of what the lowering's function of the same name writes. Returned
// nets hold those ops, so a change to the lowering must leave them matched.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  std::optional<Match> Run(const Node& last) && {
    match_.result = last.outputs[0];
    match_.form = {.bags = lookup_op::Bags::kLengths, .wraps = false};
    ValueId sums = match_.result;
    if (last.op == "Div") {
      sums = kNoValue;
      match_.form.pooling = lookup_op::Pooling::kMean;
      const Pattern sizes = Cast(Reshape(Bind(match_.bags), 1), DType::kFloat32);
      if (!Op("Div", {Bind(sums), Op("Max", {sizes, Scalar(1)})})(match_.result))
        return std::nullopt;
    }
    const Node* scatter = ProducerOf(graph_, sums, {"ScatterElements"}, 3);
    if (scatter == nullptr || !AddRows(scatter->inputs[2]) || !IsSums(*scatter))
      return std::nullopt;
    return std::move(match_);
  }

 private:
  bool AddRows(ValueId rows) {
    if (const Node* product = ProducerOf(graph_, rows, {"Mul"}, 2)) {
      match_.form.weighted = true;
      if (!Op("Unsqueeze", {Bind(match_.weights), List({1})})(product->inputs[1]) ||
          !HasRank(graph_, match_.weights, 1))
        return false;
      rows = product->inputs[0];
    }
    const Node* gather = FirstGather(rows);
    if (gather == nullptr || !HasRank(graph_, gather->inputs[0], 2)) return false;
    match_.gathered = {gather->outputs[0]};
    if (!Gather(Bind(match_.table))(gather->outputs[0]) || !HoldsIndices(graph_, match_.indices) ||
        !HasRank(graph_, match_.indices, 1))
      return false;
    const Dim& columns = ProvenType(graph_, match_.table)->dims[1];
    if (!columns.is_constant()) return false;
    columns_ = columns.bound();
    const Pattern gathered = Bind(match_.gathered[0]);
    if (IsTable(graph_, match_.table)) return Cast(gathered, DType::kFloat32)(rows);
    if (graph_.type(match_.table).dtype != DType::kUInt8) return false;
    return std::ranges::any_of(
        std::array{Storage::kFused8, Storage::kFused4, Storage::kFused2, Storage::kSeparate},
        [&](Storage storage) { return Decoded(gathered, match_.form.storage = storage)(rows); });
  }

  // All forms read the table through their ops' first inputs.
  const Node* FirstGather(ValueId id) const {
    constexpr int kMostSteps = 12;
    for (int step = 0; step < kMostSteps; ++step) {
      if (const Node* gather = ProducerOf(graph_, id, {"Gather"}, 2)) return gather;
      const Node* node = ProducerOf(
          graph_, id, {"Add", "Cast", "Div", "Mod", "Mul", "Reshape", "Slice", "Unsqueeze"});
      if (node == nullptr) break;
      id = node->inputs[0];
    }
    return nullptr;
  }

  bool IsSums(const Node& scatter) {
    ValueId rows = scatter.inputs[2];
    ValueId sizes = kNoValue;
    const Pattern places =
        Op("Expand", {Op("Unsqueeze", {SegmentIds(), List({1})}), Op("Shape", {Bind(rows)})});
    const Pattern zeros = Op("ConstantOfShape", {Bind(sizes)},
                             {{"value", Tensor::Of<float>(DType::kFloat32, {1}, {0})}});
    if (!Op("ScatterElements", {zeros, places, Bind(rows)},
            {{"reduction", "add"}})(scatter.outputs[0]) ||
        !HoldsIndices(graph_, match_.bags) || !HasRank(graph_, match_.bags, 1))
      return false;
    const int64_t width = WidthOf(match_.form.storage, columns_);
    const Dim& bags = ProvenType(graph_, match_.bags)->dims[0];
    return (bags.is_constant() && List({bags.bound(), width})(sizes)) ||
           Op("Concat", {Length(match_.bags), List({width})}, {{"axis", 0}})(sizes);
  }

  Pattern Decoded(const Pattern& rows, Storage storage) {
    const auto scaled = [&](const Pattern& levels, const Pattern& scale, const Pattern& bias) {
      return Op("Add", {Op("Mul", {Cast(levels, DType::kFloat32), scale}), bias});
    };
    if (storage == Storage::kSeparate) {
      const Pattern pairs = Gather([this](ValueId id) {
        const TensorType* type = ProvenType(graph_, id);
        return Bind(match_.scales)(id) && type != nullptr &&
               *type == TensorType{DType::kFloat32, {graph_.type(match_.table).dims[0], 2}};
      });
      return scaled(rows, Slice(pairs, 0, 1), Slice(pairs, 1, 2));
    }
    const int64_t size = TrailingBytes(storage) / 2;
    const int64_t end = columns_ - (2 * size);
    if (end <= 0) return [](ValueId /*id*/) { return false; };
    return scaled(Unpack(Slice(rows, 0, end), storage),
                  DecodeFloats(Slice(rows, end, end + size), size),
                  DecodeFloats(Slice(rows, end + size, columns_), size));
  }

  Pattern Unpack(const Pattern& bytes, Storage storage) const {
    if (storage == Storage::kFused8) return bytes;
    const Ints places = storage == Storage::kFused4 ? Ints{1, 16} : Ints{1, 4, 16, 64};
    const Pattern wide = Op("Unsqueeze", {Cast(bytes, DType::kInt64), List({2})});
    return Reshape(Op("Mod", {Op("Div", {wide, List(places)}), Index(places[1])}),
                   WidthOf(storage, columns_));
  }

  Pattern DecodeFloats(const Pattern& bytes, int64_t size) const {
    const int mantissa_bits = size == 4 ? 23 : 10;
    const int exponent_bits = size == 4 ? 8 : 5;
    const Ints places = size == 4 ? Ints{1, 1 << 8, 1 << 16, 1 << 24} : Ints{1, 1 << 8};
    const Pattern bits =
        Op("ReduceSum", {Op("Mul", {Cast(bytes, DType::kInt64), List(places)}), List({1})},
           {{"keepdims", 1}});
    const auto field = [&](int shift, int width) {
      const Pattern shifted = Op("Div", {bits, Index(int64_t{1} << shift)});
      return Cast(Op("Mod", {shifted, Index(int64_t{1} << width)}), DType::kFloat32);
    };
    const Pattern exponent = field(mantissa_bits, exponent_bits);
    const Pattern hidden_bit =
        Op("Mul", {Op("Min", {exponent, Scalar(1)}), Scalar(1 << mantissa_bits)});
    const int offset = (1 << (exponent_bits - 1)) - 1 + mantissa_bits;
    const Pattern power = Op("Sub", {Op("Max", {exponent, Scalar(1)}), Scalar(offset)});
    const Pattern magnitude = Op(
        "Mul", {Op("Add", {field(0, mantissa_bits), hidden_bit}), Op("Pow", {Scalar(2), power})});
    const Pattern sign = field(mantissa_bits + exponent_bits, 1);
    return Op("Mul", {magnitude, Op("Sub", {Scalar(1), Op("Add", {sign, sign})})});
  }

  Pattern SegmentIds() {
    const auto filled = [&](const Pattern& sizes, int64_t value) {
      return Op("ConstantOfShape", {sizes},
                {{"value", Tensor::Of<int64_t>(DType::kInt64, {1}, {value})}});
    };
    // The kernel checks that there are as many weights as indices.
    const Pattern count = Either(Length(match_.indices), Length(match_.weights));
    const Pattern ends =
        Op("CumSum", {Cast(Bind(match_.bags), DType::kInt64), Index(0)}, {{"exclusive", 0}});
    const Pattern ending =
        Op("ScatterElements",
           {filled(Op("Add", {count, List({1})}), 0), ends, filled(Length(match_.bags), 1)},
           {{"reduction", "add"}});
    return Op("Slice", {Op("CumSum", {ending, Index(0)}), List({0}), count});
  }

  // Of the vector that `slot` has by the time that the pattern is tried.
  Pattern Length(const ValueId& slot) const {
    return [this, &slot](ValueId id) {
      ValueId vector = slot;
      if (vector == kNoValue || !HasRank(graph_, vector, 1)) return false;
      const Dim& size = ProvenType(graph_, vector)->dims[0];
      const Pattern shape = Op("Shape", {Bind(vector)}, {{"start", 0}, {"end", 1}});
      return (size.is_constant() && List({size.bound()})(id)) || shape(id) ||
             Op("Concat", {shape}, {{"axis", 0}})(id);
    };
  }

  // With StrictIndices.
  Pattern Gather(const Pattern& table) {
    const Pattern wide = Cast(Bind(match_.indices), DType::kInt64);
    return Op("Gather",
              {table, Op("Where", {Op("Less", {wide, Index(0)}), Index(kUnbounded), wide})},
              {{"axis", 0}});
  }

  Pattern Slice(const Pattern& rows, int64_t begin, int64_t end) const {
    return Op("Slice", {rows, List({begin}), List({end}), List({1})});
  }

  // To a matrix.
  Pattern Reshape(const Pattern& value, int64_t columns) const {
    return Op("Reshape", {value, [this, columns](ValueId id) {
                            const Tensor* shape = onnx_ops::ConstantOf(graph_, id);
                            const Ints dims =
                                shape == nullptr ? Ints() : shape->Integers().value_or(Ints());
                            return dims.size() == 2 && dims[1] == columns;
                          }});
  }

  Pattern Cast(const Pattern& value, DType dtype) const {
    return Op("Cast", {value}, {{"to", static_cast<int64_t>(dtype)}});
  }

  Pattern Scalar(int number) const {
    return Constant(Tensor::Of<float>(DType::kFloat32, {}, {static_cast<float>(number)}));
  }
  Pattern Index(int64_t number) const {
    return Constant(Tensor::Of<int64_t>(DType::kInt64, {}, {number}));
  }
  Pattern List(const Ints& numbers) const {
    return Constant(Tensor::Of(DType::kInt64, {std::ssize(numbers)}, numbers));
  }

  Pattern Constant(Tensor expected) const {
    return [this, expected = std::move(expected)](ValueId id) {
      const Tensor* contents = onnx_ops::ConstantOf(graph_, id);
      return contents != nullptr && *contents == expected;
    };
  }

  // Tries the inputs in order.
  Pattern Op(std::string_view op, std::vector<Pattern> inputs, Attrs attrs = {}) const {
    return [this, op, inputs = std::move(inputs), attrs = std::move(attrs)](ValueId id) {
      const Node* node = ProducerOf(graph_, id, {op}, inputs.size());
      return node != nullptr && node->attrs == attrs &&
             std::ranges::equal(inputs, node->inputs,
                                [](const Pattern& fits, ValueId input) { return fits(input); });
    };
  }

  const Graph& graph_;
  Match match_;
  int64_t columns_ = 0;
};

}  // namespace

std::optional<Match> MatchSegmentSum(const Graph& graph, const Node& last) {
  if (!onnx_ops::IsOneOf(last, {"Div", "ScatterElements"}) || last.outputs.size() != 1)
    return std::nullopt;
  return Matcher(graph).Run(last);
}

}  // namespace kerf::fuse
