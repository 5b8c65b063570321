#include <algorithm>
#include <stdexcept>

#include "core/onnx/fuse/facts.h"
#include "core/onnx/fuse/loop_reader.h"
#include "core/onnx/fuse/match.h"
#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

// Works out what one turn of the loop computes in each of four cases: for the last bag and for
// another, empty or not. They must all be those of one lookup.
namespace kerf::fuse {
namespace {

using Kind = Unknown::Kind;
using lookup_op::Pooling;
using lookup_op::Rest;
using onnx_ops::AttrOf;
using onnx_ops::Ints;
using onnx_ops::NotKnown;
constexpr auto kRequire = onnx_ops::Op::Require;

// The elements of a tensor of the main graph, or a selection of them.
struct List {
  ValueId id;
  std::optional<Selection> selection;

  bool operator==(const List&) const = default;
};

// The table's rows at a list of indices, each times its weight.
struct Rows {
  ValueId table;
  List indices;
  DType dtype;
  ValueId weights = kNoValue;

  bool operator==(const Rows&) const = default;
};

struct Pooled {
  Rows rows;
  Pooling pooling;
  bool keeps_axis;
  std::optional<Formula> divisor;

  bool operator==(const Pooled&) const = default;
};

bool IsFilledWith(const Tensor& tensor, bool one) {
  const Tensor element =
      tensor.dtype == DType::kFloat16
          ? Tensor::Of<uint16_t>(DType::kFloat16, {}, {static_cast<uint16_t>(one ? 0x3C00 : 0)})
          : Tensor::Of<float>(DType::kFloat32, {}, {one ? 1.0F : 0.0F});
  if (tensor.dtype != element.dtype) return false;
  for (size_t at = 0; at < tensor.bytes.size(); at += element.bytes.size()) {
    if (tensor.bytes.compare(at, element.bytes.size(), element.bytes) != 0) return false;
  }
  return true;
}

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), reader_(graph) {}

  Match Run(const Node& last) && {
    const Ref result = FindResultOfTurn(last);
    reader_.Assume({bag_count_, /*is_last=*/false, /*is_empty=*/false});
    const Pooled usual = PooledOf(result);
    ReadBags(usual);
    CheckAssumptions(/*is_empty=*/false);
    kRequire(stacks_ || usual.keeps_axis);
    match_.form.keeps_axis = stacks_ && usual.keeps_axis;
    match_.form.pooling = MeanIfDivided(usual).pooling;

    reader_.Assume({bag_count_, /*is_last=*/true, /*is_empty=*/false});
    ReadRest(PooledOf(result), MeanIfDivided(usual));
    CheckAssumptions(/*is_empty=*/false);

    match_.form.empty_is_zero = EmptyIsZero(result, usual, /*is_last=*/false);
    kRequire(EmptyIsZero(result, usual, /*is_last=*/true) == match_.form.empty_is_zero);
    DropLastBound();
    return std::move(match_);
  }

 private:
  // The loop stacks its turns' results itself, or gathers them in a sequence for `last` to join.
  Ref FindResultOfTurn(const Node& last) {
    match_.result = last.outputs.at(last.outputs.size() - 1);
    const Call call = reader_.CallOf(reader_.InMainGraph(match_.result));
    const Call loop = call.is({"Loop"}) ? call : reader_.CallOf(call.in(0));
    const Turns turns = reader_.TurnsOf(loop, Kind::kBag);
    kRequire(loop.is_in_main_graph() && turns.first == 0);
    bag_count_ = turns.limit;
    const Graph& body = turns.body->graph;
    const Ref output{turns.body, body.outputs().at(1 + loop.output)};
    stacks_ = call.is({"Loop"}) || AttrOf<int64_t>(last, "new_axis", 0) != 0;
    if (call.is({"Loop"})) {
      kRequire(!loop.has(2 + loop.output));
      return output;
    }
    const Call insertion = reader_.CallOf(output);
    kRequire(AttrOf<int64_t>(last, "axis", -1) == 0 &&
             reader_.CallOf(loop.in(2 + loop.output)).is({"SequenceEmpty"}) &&
             insertion.is({"SequenceInsert"}) && !insertion.has(2) &&
             reader_.Resolve(insertion.in(0)) ==
                 Ref{turns.body, body.inputs().at(2 + loop.output)});
    match_.gathered.push_back(loop.node->outputs[loop.output]);
    return insertion.in(1);
  }

  void ReadBags(const Pooled& usual) {
    const Rows& rows = usual.rows;
    bag_ = onnx_ops::Op::Known(rows.indices.selection);
    const Unknown* start = bag_.begin.Find(Kind::kOffset);
    kRequire(start != nullptr && bag_.begin == Unknown{Kind::kOffset, start->of});
    match_.bags = start->of;
    kRequire((bag_.end == Unknown{Kind::kOffset, match_.bags, 1} || HasFoldedEnds()) &&
             bag_count_ + 1 == CountOf(match_.bags) &&
             (bag_.tested == kNoValue || bag_.tested == rows.indices.id));
    match_.table = rows.table;
    match_.indices = rows.indices.id;
    match_.weights = rows.weights;
    match_.dtype = rows.dtype;
    match_.form = {.bags = lookup_op::Bags::kBounds,
                   .weighted = rows.weights != kNoValue,
                   .padding = bag_.padding,
                   .negative_padding = bag_.negative_padding};
    // One weight would serve all rows.
    kRequire(!match_.form.weighted || CountOf(rows.weights) != 1 || CountOf(match_.indices) == 1);
  }

  // Whether the ends are a constant of their own, which has the starts but for the first.
  bool HasFoldedEnds() const {
    const Unknown* end = bag_.end.Find(Kind::kOffset);
    if (end == nullptr || bag_.end != Unknown{Kind::kOffset, end->of}) return false;
    const Tensor* bounds = onnx_ops::ConstantOf(graph_, match_.bags);
    const Tensor* ends = onnx_ops::ConstantOf(graph_, end->of);
    return bounds != nullptr && ends != nullptr &&
           std::ranges::equal(bounds->Integers().value_or(Ints()) | std::views::drop(1),
                              ends->Integers().value_or(Ints()));
  }

  Formula CountOf(ValueId id) { return reader_.CountOf(reader_.InMainGraph(id)); }
  Formula SizeOfBag() const {
    return bag_.tested == kNoValue ? bag_.end - bag_.begin : Unknown{Kind::kKept};
  }
  // The indices from the bag's start on.
  Formula SizeOfRest() { return CountOf(match_.indices) - bag_.begin; }

  Pooled MeanIfDivided(Pooled pooled) const {
    if (!pooled.divisor) return pooled;
    kRequire(pooled.pooling == Pooling::kSum && pooled.divisor == SizeOfBag());
    return {pooled.rows, Pooling::kMean, pooled.keeps_axis};
  }

  void ReadRest(Pooled last, const Pooled& usual) {
    std::optional<Selection>& selection = last.rows.indices.selection;
    Selection own = onnx_ops::Op::Known(selection);
    if (bag_.tested == kNoValue && own.end == CountOf(match_.indices)) {
      match_.form.rest = Rest::kPooled;
      own.end = bag_.end;
      selection = own;
      kRequire(!last.divisor);
    } else if (bag_.tested == kNoValue && last.divisor == SizeOfRest()) {
      match_.form.rest = Rest::kCounted;
      last.divisor = SizeOfBag();
    }
    kRequire(MeanIfDivided(last) == usual);
  }

  void CheckAssumptions(bool is_empty) {
    const LoopReader::Assumptions assumed = reader_.assumptions();
    const Formula size = SizeOfBag();
    kRequire(!assumed.kept || assumed.kept == bag_);
    for (const Formula& zero : assumed.sizes) kRequire(zero == size || zero == -size);
    for (const Formula& positive : assumed.positives)
      kRequire(positive == size || (!is_empty && positive == SizeOfRest()));
  }

  // Otherwise the loop reduces no rows, and gets what the kernel gives for those.
  bool EmptyIsZero(Ref result, const Pooled& usual, bool is_last) {
    reader_.Assume({bag_count_, is_last, /*is_empty=*/true});
    const Tensor* constant = reader_.ConstantOf(result);
    if (constant == nullptr) {
      kRequire(PooledOf(result) == usual && !usual.divisor);
    } else {
      const Dim& width = ProvenType(graph_, match_.table)->dims[1];
      kRequire(IsFilledWith(*constant, /*one=*/false) &&
               constant->type().dims == (usual.keeps_axis ? Shape{1, width} : Shape{width}));
    }
    CheckAssumptions(/*is_empty=*/true);
    return constant != nullptr;
  }

  // Saves the ops that append the number of indices to the offsets.
  void DropLastBound() {
    const Call bounds = reader_.CallOf(reader_.InMainGraph(match_.bags));
    try {
      kRequire(bounds.is({"Concat"}) && !bounds.has(2) &&
               reader_.IntegerOf(bounds.in(1)) == CountOf(match_.indices));
      match_.bags = Flattest(graph_, reader_.Outer(bounds.in(0)));
      match_.form.bags = lookup_op::Bags::kStarts;
      match_.form.rest = Rest::kIgnored;
    } catch (const NotKnown&) {
      return;  // The kernel reads all bounds, then.
    }
  }

  Pooled PooledOf(Ref ref) {
    const Call call = reader_.CallOf(ref);
    if (call.is({"Div"})) {
      Pooled pooled = PooledOf(call.in(0));
      const Call cast = reader_.CallOf(call.in(1));
      kRequire(!pooled.divisor && cast.is({"Cast", "CastLike"}) &&
               pooled.rows.dtype == DType::kFloat32);
      pooled.divisor = reader_.IntegerOf(cast.in(0));
      return pooled;
    }
    kRequire(call.node != nullptr);
    const Pooling pooling = onnx_ops::Op::Known(PoolingOf(*call.node));
    const Ints axes = reader_.ListOf(call, "axes", 1);
    kRequire(axes == Ints{0} || axes == Ints{-2});
    return {RowsOf(call.in(0)), pooling, AttrOf<int64_t>(*call.node, "keepdims", 1) != 0};
  }

  Rows RowsOf(Ref ref) {
    const Call call = reader_.CallOf(ref);
    kRequire(call.node != nullptr);
    if (call.is({"Mul"})) return WeightedRowsOf(call);
    if (CastsTo(*call.node, DType::kFloat32)) {
      Rows rows = RowsOf(call.in(0));
      rows.dtype = DType::kFloat32;
      return rows;
    }
    kRequire(call.is({"Slice"}) || (call.is({"Gather"}) && GathersRows(*call.node)));
    if (const std::optional<Selection> selection = SelectionOf(call)) {
      Rows rows = RowsOf(call.in(0));
      kRequire(!rows.indices.selection);
      rows.indices.selection = selection;
      return rows;
    }
    const ValueId table = reader_.Outer(call.in(0));
    const List indices = ListOf(call.in(1));
    kRequire(IsTable(graph_, table) && HoldsIndices(graph_, indices.id));
    if (call.is_in_main_graph()) match_.gathered.push_back(call.node->outputs[0]);
    return {table, indices, graph_.type(table).dtype};
  }

  // For a Slice, or a Gather at a bag's positions.
  std::optional<Selection> SelectionOf(const Call& call) {
    if (call.is({"Slice"})) return reader_.RangeOf(call);
    const Call positions = reader_.CallOf(call.in(1));
    if (!positions.is({"Loop"}) || positions.is_in_main_graph()) return std::nullopt;
    return reader_.PositionsOf(positions);
  }

  List ListOf(Ref ref) {
    const Call call = reader_.CallOf(ref);
    const bool is_slice = !call.is_in_main_graph() && call.is({"Slice"});
    const ValueId id = reader_.Outer(is_slice ? call.in(0) : ref);
    kRequire(HasRank(graph_, id, 1));
    return {Flattest(graph_, id), is_slice ? SelectionOf(call) : std::nullopt};
  }

  Rows WeightedRowsOf(const Call& product) {
    std::optional<List> weights = ColumnOf(product.in(1));
    Rows rows = RowsOf(product.in(weights ? 0 : 1));
    if (!weights) weights = ColumnOf(product.in(0));
    if (!weights || weights->selection != rows.indices.selection || rows.weights != kNoValue)
      throw NotKnown();
    if (!IsOnes(weights->id)) rows.weights = weights->id;
    return rows;
  }

  // For a matrix of one column.
  std::optional<List> ColumnOf(Ref ref) {
    const Call call = reader_.CallOf(ref);
    if (call.is_in_main_graph()) {
      const ValueId id = reader_.Outer(ref);
      if (!IsTable(graph_, id) || ProvenType(graph_, id)->dims[1] != 1) return std::nullopt;
      return List{Flattest(graph_, id)};
    }
    if (!call.is({"Unsqueeze"})) return std::nullopt;
    const Ints axes = reader_.ListOf(call, "axes", 1);
    kRequire(axes == Ints{1} || axes == Ints{-1});
    return ListOf(call.in(0));
  }

  bool IsOnes(ValueId id) {
    Ref ref = reader_.InMainGraph(id);
    for (Call call = reader_.CallOf(ref); call.is({"Cast", "CastLike", "Expand"});
         call = reader_.CallOf(ref))
      ref = call.in(0);
    const Tensor* constant = reader_.ConstantOf(ref);
    return constant != nullptr && IsFilledWith(*constant, /*one=*/true);
  }

  const Graph& graph_;
  LoopReader reader_;
  Match match_;
  Formula bag_count_;
  // Whether the turns' results are joined along a new axis.
  bool stacks_ = false;
  Selection bag_;
};

}  // namespace

std::optional<Match> MatchBagLoop(const Graph& graph, const Node& last) {
  if (!onnx_ops::IsOneOf(last, {"ConcatFromSequence", "Loop"})) return std::nullopt;
  try {
    return Matcher(graph).Run(last);
  } catch (const NotKnown&) {
    return std::nullopt;
  } catch (const std::out_of_range&) {
    return std::nullopt;  // The loop is malformed.
  }
}

}  // namespace kerf::fuse
