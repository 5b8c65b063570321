#include "core/onnx/fuse/loop_reader.h"

#include <algorithm>

#include "core/onnx/fuse/facts.h"
#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::fuse {
namespace {

using Kind = Unknown::Kind;
using onnx_ops::AttrOf;
using onnx_ops::Ints;
using onnx_ops::NotKnown;
constexpr auto kRequire = onnx_ops::Op::Require;

// For each case. That bounds the depth of the recursion too.
constexpr int kMostSteps = 4000;
// Before the values that a Loop carries, among its own inputs and its body's.
constexpr size_t kFirstCarried = 2;

Ref InputOf(const Scope* body, size_t index) { return {body, body->graph.inputs().at(index)}; }
Ref OutputOf(const Scope* body, size_t index) { return {body, body->graph.outputs().at(index)}; }

}  // namespace

bool Call::is(std::initializer_list<std::string_view> ops) const {
  return node != nullptr && onnx_ops::IsOneOf(*node, ops);
}

bool Call::has(size_t input) const {
  return node != nullptr && input + node->captures < node->inputs.size() &&
         node->inputs[input] != kNoValue;
}

Ref Call::in(size_t input) const {
  kRequire(has(input));
  return {scope, node->inputs[input]};
}

void LoopReader::Assume(const BagCase& bag) {
  bag_ = bag;
  assumptions_ = {};
  steps_ = 0;
}

const Scope* LoopReader::Enter(const Call& call, const std::string& body) {
  return &scopes_.emplace_back(*call.node->bodies.at(body), call.scope, call.node);
}

Ref LoopReader::Resolve(Ref ref) {
  while (true) {
    kRequire(++steps_ < kMostSteps);
    const Graph& graph = ref.scope->graph;
    const NodeId producer = graph.value(ref.id).producer;
    if (producer == kNoNode) {
      const Node* owner = ref.scope->owner;
      if (owner == nullptr) return ref;
      const auto from_back = graph.inputs().end() - std::ranges::find(graph.inputs(), ref.id);
      if (from_back == 0 || from_back > owner->captures) return ref;
      ref = {ref.scope->outer, *(owner->inputs.end() - from_back)};
      continue;
    }
    const Call call{ref.scope, &graph.node(producer)};
    if (call.is({"Identity"})) {
      ref = call.in(0);
    } else if (call.is({"If"})) {
      ref = OutputOf(Enter(call, Holds(call.in(0)) ? "then_branch" : "else_branch"),
                     std::ranges::find(call.node->outputs, ref.id) - call.node->outputs.begin());
    } else {
      return ref;
    }
  }
}

Call LoopReader::CallOf(Ref ref) {
  ref = Resolve(ref);
  const NodeId producer = ref.scope->graph.value(ref.id).producer;
  if (producer == kNoNode) return {ref.scope, nullptr};
  const Node& node = ref.scope->graph.node(producer);
  return {ref.scope, &node,
          static_cast<size_t>(std::ranges::find(node.outputs, ref.id) - node.outputs.begin())};
}

ValueId LoopReader::Outer(Ref ref) {
  ref = Resolve(ref);
  kRequire(ref.scope->outer == nullptr);
  return ref.id;
}

const Tensor* LoopReader::ConstantOf(Ref ref) {
  ref = Resolve(ref);
  return onnx_ops::ConstantOf(ref.scope->graph, ref.id);
}

Ints LoopReader::ListOf(const Call& call, std::string_view attribute, size_t input) {
  if (!call.has(input)) return AttrOf(*call.node, attribute, Ints());
  const Tensor* list = ConstantOf(call.in(input));
  kRequire(list != nullptr);
  return onnx_ops::Op::Known(list->Integers());
}

LoopReader::Integer LoopReader::Evaluate(Ref ref) {
  ref = Resolve(ref);
  if (const auto variable = variables_.find({ref.scope, ref.id}); variable != variables_.end())
    return {variable->second};
  if (const Tensor* constant = ConstantOf(ref)) {
    const Ints elements = onnx_ops::Op::Known(constant->Integers());
    kRequire(elements.size() == 1 && constant->dims.size() <= 1);
    return {elements[0], static_cast<int>(constant->dims.size())};
  }
  const Call call = CallOf(ref);
  if (call.is({"Add", "Sub"})) {
    const Integer a = Evaluate(call.in(0));
    const Integer b = Evaluate(call.in(1));
    return {call.is({"Add"}) ? a.value + b.value : a.value - b.value, std::max(a.rank, b.rank)};
  }
  if (call.is({"Cast", "CastLike"})) {
    Integer from = Evaluate(call.in(0));
    if (call.is({"CastLike"})) Evaluate(call.in(1));  // Which shows that it is int32 or int64.
    const bool fits_int32 =
        from.value.is_constant() && std::in_range<int32_t>(from.value.constant());
    kRequire(CastsTo(*call.node, DType::kInt64) ||
             (fits_int32 && (call.is({"CastLike"}) || CastsTo(*call.node, DType::kInt32))));
    return from;
  }
  return call.is({"Gather", "Slice"}) ? EvaluateIndexing(call) : EvaluateReshaping(call);
}

LoopReader::Integer LoopReader::EvaluateReshaping(const Call& call) {
  if (call.is({"Size"})) return {CountOf(call.in(0))};
  if (call.is({"Shape"})) {
    kRequire(HasRank(graph(), Outer(call.in(0)), 1) &&
             AttrOf<int64_t>(*call.node, "start", 0) == 0 &&
             AttrOf<int64_t>(*call.node, "end", 1) >= 1);
    return {CountOf(call.in(0)), 1};
  }
  kRequire(call.is({"Reshape", "Squeeze", "Unsqueeze"}));
  Integer integer = Evaluate(call.in(0));
  const auto listed = static_cast<int>(ListOf(call, "axes", 1).size());
  if (call.is({"Unsqueeze"})) {
    integer.rank += listed;
  } else {
    integer.rank = call.is({"Reshape"}) ? listed : 0;
  }
  kRequire(integer.rank <= 1);
  return integer;
}

LoopReader::Integer LoopReader::EvaluateIndexing(const Call& call) {
  if (call.is({"Slice"})) {
    const Selection range = RangeOf(call);
    kRequire(range.end == range.begin + 1);
    return {ElementOf(call.in(0), range.begin), 1};
  }
  const Integer at = Evaluate(call.in(1));
  return {at.value == 0 ? IntegerOf(call.in(0)) : ElementOf(call.in(0), at.value), at.rank};
}

bool LoopReader::DropsFirst(const Call& call) {
  const auto list_is = [&](size_t input, int64_t number, bool may_be_absent) {
    if (!call.has(input)) return may_be_absent;
    const Tensor* list = ConstantOf(call.in(input));
    return list != nullptr && list->Integers() == Ints{number};
  };
  return call.is({"Slice"}) && list_is(1, 1, false) && list_is(2, kUnbounded, false) &&
         list_is(3, 0, true) && list_is(4, 1, true) && HasRank(graph(), Outer(call.in(0)), 1);
}

Formula LoopReader::ElementOf(Ref vector, const Formula& at) {
  const ValueId id = Outer(vector);
  kRequire(HasRank(graph(), id, 1) && HoldsIndices(graph(), id));
  if (at == Unknown{Kind::kPosition}) return Unknown{Kind::kIndex, Flattest(graph(), id)};
  const Formula shift = at - Unknown{Kind::kBag};
  kRequire(shift == 0 || shift == 1);
  if (const Call call = CallOf(vector); shift == 0 && DropsFirst(call))
    return ElementOf(call.in(0), at + 1);
  return Unknown{Kind::kOffset, id, shift.constant()};
}

Formula LoopReader::CountOf(Ref ref) {
  const Call call = CallOf(ref);
  if (call.is({"Loop"}) && !call.is_in_main_graph()) {
    PositionsOf(call);
    return Unknown{Kind::kKept};
  }
  if (const Tensor* constant = ConstantOf(ref)) return Product(constant->type().dims).bound();
  if (call.is({"Cast", "Flatten", "Reshape", "ScatterElements", "Squeeze", "Unsqueeze"}))
    return CountOf(call.in(0));
  // Where that is -1, there is no last offset, and the kernel says so.
  if (DropsFirst(call)) return CountOf(call.in(0)) - 1;
  if (call.is({"Concat"})) {
    Formula sum;
    for (size_t i = 0; i < call.node->inputs.size(); ++i) sum = sum + CountOf(call.in(i));
    return sum;
  }
  const ValueId id = Outer(ref);
  const TensorType* type = ProvenType(graph(), id);
  if (type != nullptr && type->is_static()) return Product(type->dims).bound();
  return Unknown{Kind::kCount, id};
}

Selection LoopReader::RangeOf(const Call& slice) {
  kRequire((!slice.has(3) || ListOf(slice, "", 3) == Ints{0}) &&
           (!slice.has(4) || ListOf(slice, "", 4) == Ints{1}));
  return {IntegerOf(slice.in(1)), IntegerOf(slice.in(2))};
}

bool LoopReader::Holds(Ref condition) {
  if (const Tensor* constant = ConstantOf(condition)) {
    kRequire(constant->dtype == DType::kBool && constant->bytes.size() == 1);
    return constant->bytes[0] != 0;
  }
  const Call call = CallOf(condition);
  if (call.is({"Not"})) return !Holds(call.in(0));
  if (call.is({"Equal"})) return IsZero(IntegerOf(call.in(0)) - IntegerOf(call.in(1)));
  return IsNegative(DifferenceOf(call));
}

Formula LoopReader::DifferenceOf(const Call& comparison) {
  kRequire(comparison.is({"Greater", "Less"}));
  const Formula difference = IntegerOf(comparison.in(0)) - IntegerOf(comparison.in(1));
  return comparison.is({"Less"}) ? difference : -difference;
}

LoopReader::IndexCase& LoopReader::CaseOfIndex(const Formula& formula) {
  const Unknown& index = *formula.Find(Kind::kIndex);
  if (!index_ || !(formula - index).is_constant()) throw NotKnown();
  kRequire(index_->tested == kNoValue || index_->tested == index.of);
  index_->tested = index.of;
  return *index_;
}

bool LoopReader::IsZero(const Formula& formula) {
  if (formula.is_constant()) return formula == 0;
  if (const Unknown* index = formula.Find(Kind::kIndex)) {
    const Formula rising = (formula - *index).is_constant() ? formula : -formula;
    IndexCase& assumed = CaseOfIndex(rising);
    kRequire(!assumed.padding || assumed.padding == -rising.constant());
    assumed.padding = -rising.constant();
    return assumed.is_padding;
  }
  if (!bag_) throw NotKnown();
  const Formula bags_left = bag_->count - Unknown{Kind::kBag} - 1;
  if (formula == bags_left || formula == -bags_left) return bag_->is_last;
  assumptions_.sizes.push_back(formula);
  return bag_->is_empty;
}

bool LoopReader::IsNegative(const Formula& formula) {
  if (formula.is_constant()) return formula.constant() < 0;
  if (formula.Find(Kind::kIndex) != nullptr) {
    kRequire(formula.constant() == 0);
    return CaseOfIndex(formula).is_negative;
  }
  if (!bag_) throw NotKnown();
  assumptions_.positives.push_back(-formula);
  return !bag_->is_empty;
}

bool LoopReader::IsAlwaysTrue(Ref condition, const Scope* body) {
  const Call call = CallOf(condition);
  if (call.node != nullptr && CastsTo(*call.node, DType::kBool))
    return IsAlwaysTrue(call.in(0), body);
  return Resolve(condition) == InputOf(body, 1) ||
         (ConstantOf(condition) != nullptr && Holds(condition));
}

Turns LoopReader::TurnsOf(const Call& loop, Unknown::Kind variable) {
  kRequire(loop.is({"Loop"}));
  const Scope* body = Enter(loop, "body");
  if (loop.has(0)) {
    kRequire((!loop.has(1) || IsAlwaysTrue(loop.in(1), body)) &&
             IsAlwaysTrue(OutputOf(body, 0), body));
    variables_[{body, InputOf(body, 0).id}] = Unknown{variable};
    return {body, 0, IntegerOf(loop.in(0))};
  }
  for (size_t carried = 0; loop.has(kFirstCarried + carried); ++carried) {
    const std::pair input(body, InputOf(body, kFirstCarried + carried).id);
    variables_[input] = Unknown{variable};
    if (const auto turns = TurnsOfCounter(loop, body, carried, Unknown{variable})) {
      kRequire(turns->limit.Find(variable) == nullptr &&
               turns->limit.Find(Kind::kIndex) == nullptr);
      return *turns;
    }
    variables_.erase(input);
  }
  throw NotKnown();
}

// while (counter < limit) { ...; ++counter; }
std::optional<Turns> LoopReader::TurnsOfCounter(const Call& loop, const Scope* body, size_t carried,
                                                const Formula& variable) {
  try {
    const Integer first = Evaluate(loop.in(kFirstCarried + carried));
    const Formula next = IntegerOf(OutputOf(body, 1 + carried));
    const Formula limit = next - DifferenceOf(CallOf(OutputOf(body, 0)));
    const Formula room = limit - first.value;
    const bool starts_alike = ConstantOf(loop.in(1)) != nullptr
                                  ? room.is_constant() && Holds(loop.in(1)) == (room.constant() > 0)
                                  : DifferenceOf(CallOf(loop.in(1))) == -room;
    kRequire(first.rank == 0 && next == variable + 1 && starts_alike);
    return Turns{body, first.value, limit};
  } catch (const NotKnown&) {
    return std::nullopt;
  }
}

Selection LoopReader::PositionsOf(const Call& loop) {
  kRequire(!index_);
  const Tensor* start = ConstantOf(loop.in(kFirstCarried + loop.output));
  kRequire(start != nullptr && start->dims == Ints{0});
  const Turns turns = TurnsOf(loop, Kind::kPosition);
  const Ref before = InputOf(turns.body, kFirstCarried + loop.output);
  const Ref after = OutputOf(turns.body, 1 + loop.output);
  Selection kept{turns.first, turns.limit};
  for (const bool is_negative : {false, true}) {
    IndexCase& assumed = index_.emplace(is_negative, /*is_padding=*/true);
    kRequire(Resolve(after) == before);
    assumed.is_padding = false;
    const Call extension = CallOf(after);
    kRequire(extension.is({"Concat"}) && !extension.has(2) && Resolve(extension.in(0)) == before &&
             IntegerOf(extension.in(1)) == Unknown{Kind::kPosition});
    const int64_t padding = onnx_ops::Op::Known(assumed.padding);
    if ((padding < 0) == is_negative)
      (is_negative ? kept.negative_padding : kept.padding) = padding;
    kRequire(kept.tested == kNoValue || kept.tested == assumed.tested);
    kept.tested = assumed.tested;
  }
  index_.reset();
  kRequire(!assumptions_.kept || assumptions_.kept == kept);
  return assumptions_.kept.emplace(kept);
}

}  // namespace kerf::fuse
