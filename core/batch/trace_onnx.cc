#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/batch/assumptions.h"
#include "core/batch/places.h"
#include "core/batch/trace.h"
#include "core/onnx/fuse/facts.h"
#include "core/onnx/ops/infer.h"
#include "core/onnx/ops/placement.h"

namespace kerf::batch {
namespace {

using onnx_ops::Fact;
using onnx_ops::Facts;
using onnx_ops::IsOneOf;

class Tracer {
 public:
  Tracer(const Graph& graph, Facts facts, std::span<const fuse::Match> lookups)
      : graph_(graph), facts_(std::move(facts)), roles_(graph.values().size()) {
    for (const fuse::Match& match : lookups) lookups_[match.result] = &match;
    for (size_t i = 0; i < graph.inputs().size(); ++i) positions_[graph.inputs()[i]] = i;
  }

  Trace Run(std::span<const Port> inputs) && {
    for (size_t i = 0; i < inputs.size(); ++i) Assign(graph_.inputs()[i], inputs[i].role);
    for (const Node& node : graph_.nodes()) {
      std::vector<Role> roles = Attempt(node, [&] { return RolesOf(node); });
      if (places_.Concerns(node)) FollowPlaces(node, roles[0]);
      for (size_t i = 0; i < roles.size(); ++i) {
        const ValueId id = node.outputs[i];
        if (const auto lookup = lookups_.find(id); lookup != lookups_.end())
          roles[i] =
              Attempt(node, [&] { return std::vector{Role::Of(Pooled(*lookup->second))}; })[0];
        Assign(id, HasUniformNumbers(facts_[id]) ? Role() : std::move(roles[i]));
      }
    }
    for (const ValueId id : graph_.outputs())
      trace_.outputs.push_back({roles_[id], facts_[id].type.dims});
    return std::move(trace_);
  }

 private:
  template <typename Work>
  static std::vector<Role> Attempt(const Node& node, const Work& work) {
    std::string reason = "a shape or an argument of it is not known";
    try {
      return work();
    } catch (const Hazard& hazard) {
      reason = hazard.reason;
    } catch (const onnx_ops::NotKnown&) {  // NOLINT(bugprone-empty-catch): the reason is set.
    } catch (const std::out_of_range&) {   // NOLINT(bugprone-empty-catch)
    }
    return std::vector(node.outputs.size(), Role::Of(Hazard{reason, Describe(node)}));
  }

  void Assign(ValueId id, Role role) {
    const Fact& fact = facts_[id];
    ledger_.Enter(role, fact.type.dims.value_or(Shape()));
    if (role.is_uniform() && fact.numbers) {
      for (const onnx_ops::Number& number : *fact.numbers)
        ledger_.EnterUniform(number.exact().value_or(0));
    }
    roles_[id] = std::move(role);
  }

  bool HasUniformNumbers(const Fact& fact) const {
    return fact.numbers && std::ranges::all_of(*fact.numbers, [&](const onnx_ops::Number& number) {
             const std::optional<Dim>& exact = number.exact();
             return exact && ledger_.IsUniform(ledger_.Resolve(*exact));
           });
  }

  // No partition has an op that draws random numbers, so uniform inputs give uniform results.
  std::vector<Role> RolesOf(const Node& node) const {
    const auto all = [&](const Role& role) { return std::vector(node.outputs.size(), role); };
    // The second input of a CastLike gives only a type.
    const auto read =
        std::span(node.inputs)
            .first(IsOneOf(node, {"CastLike"}) ? std::min<size_t>(node.inputs.size(), 1)
                                               : node.inputs.size());
    const auto find = [&](bool (Role::*is)() const, bool wanted) {
      const auto found = std::ranges::find_if(
          read, [&](ValueId id) { return id != kNoValue && (roles_[id].*is)() == wanted; });
      return found == read.end() ? nullptr : &roles_[*found];
    };
    if (find(&Role::is_uniform, false) == nullptr) return all({});
    if (IsOneOf(node, {"Shape", "Size"})) return all({Role::Kind::kSizes});
    if (const Role* mixed = find(&Role::is_mixed, true)) return all(*mixed);
    const auto is_small = [&](ValueId id) { return facts_[id].count().has_value(); };
    if (find(&Role::has_rows, true) == nullptr && std::ranges::all_of(node.outputs, is_small))
      return all({Role::Kind::kSizes});
    return ApplyRule(node);
  }

  // Calls `work` with the op as rules see it, and its inputs' roles.
  template <typename Work>
  auto WithOp(const Node& node, const Work& work) const {
    Facts inputs;
    Facts outputs;
    std::vector<const Role*> roles;
    for (const ValueId id : node.inputs) {
      inputs.push_back(id == kNoValue ? Fact() : facts_[id]);
      roles.push_back(id == kNoValue ? nullptr : &roles_[id]);
    }
    for (const ValueId id : node.outputs) outputs.push_back(facts_[id]);
    onnx_ops::Symbols unused;
    return work(onnx_ops::Op(node, graph_.opsets().at(node.domain), inputs, outputs, unused),
                roles);
  }

  std::vector<Role> ApplyRule(const Node& node) const {
    const Rule rule = RuleFor(node);
    Results results = WithOp(
        node, [&](const auto& op, const auto& roles) { return rule(Step(op, roles, ledger_)); });
    std::vector<Role> roles;
    roles.reserve(node.outputs.size());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      roles.push_back(i < results.size()
                          ? Role::Of(std::move(results[i]))
                          : Role::Of(Hazard{"a further output of it mixes rows", Describe(node)}));
    }
    return roles;
  }

  // Leaves `role` as it is unless that finds a better one.
  void FollowPlaces(const Node& node, Role& role) {
    Attempt(node, [&] {
      const std::optional<Rows> rows = WithOp(node, [&](const auto& op, const auto& roles) {
        return places_.Follow(op, roles, ledger_);
      });
      if (rows) role = Role::Of(*rows);
      return std::vector<Role>();
    });
  }

  // Of a value that is read as a flat list: its length, which must have one row after another.
  Rows ListOf(ValueId id) const {
    const Role& role = roles_[id];
    if (role.is_mixed())
      Step::Refuse(
          absl::StrCat("of its input, ", role.hazard->op, " is in the way: ", role.hazard->reason));
    const Shape dims = Step::Known(facts_[id].type.dims);
    if (!role.has_rows() || role.rows.outer * SizeTo(dims, role.rows.axis) != 1)
      Step::RefuseMixing();
    return {.count = role.rows.count,
            .inner = role.rows.inner * SizeFrom(dims, role.rows.axis + 1)};
  }

  Rows Pooled(const fuse::Match& match) {
    for (const ValueId id : {match.table, match.scales}) {
      if (id != kNoValue && !roles_[id].is_uniform()) Step::RefuseMixing();
    }
    std::vector<Rows> lists = {ListOf(match.indices)};
    if (match.weights != kNoValue) lists.push_back(ListOf(match.weights));
    const ValueId bags = fuse::Flattest(graph_, match.bags);
    const auto position = positions_.find(bags);
    if (position == positions_.end()) {
      if (lists.back() != lists[0] || match.form.bags != lookup_op::Bags::kStarts)
        RefuseComputedBags();
      return EqualBags(bags, lists[0]);
    }
    const Shape dims = Step::Known(facts_[bags].type.dims);
    const Dim count = Product(dims) + (match.form.bags == lookup_op::Bags::kBounds ? -1 : 0);
    if (SymbolOf(count) == nullptr || count.offset() != 0 || roles_[bags].is_uniform())
      RefuseComputedBags();
    Bags& entry = trace_.bags.try_emplace(position->second, match.form.bags).first->second;
    if (dims.size() != 1 || entry.form != match.form.bags) RefuseComputedBags();
    for (const Rows& list : lists) entry.lists.push_back(list.size());
    return RowsOfSize(count);
  }

  // For the offsets that PyTorch makes of a matrix of indices: 0, size, 2 * size and so on.
  Rows EqualBags(ValueId offsets, const Rows& list) const {
    const Node* range = fuse::ProducerOf(graph_, offsets, {"Range"}, 3);
    if (range == nullptr) RefuseComputedBags();
    const auto argument = [&](size_t i) {
      return ledger_.Resolve(
          Step::Known(Step::Known(facts_[range->inputs[i]].numbers).at(0).exact()));
    };
    const std::optional<Dim> bags_of_row = Quotient({list.inner}, {argument(2)});
    if (argument(0) != 0 || argument(1) != list.size() || !bags_of_row) RefuseComputedBags();
    return {.count = list.count, .inner = *bags_of_row};
  }

  [[noreturn]] static void RefuseComputedBags() {
    Step::Refuse("its lengths or offsets are not simply an input");
  }

  const Graph& graph_;
  const Facts facts_;
  std::vector<Role> roles_;
  absl::flat_hash_map<ValueId, const fuse::Match*> lookups_;
  absl::flat_hash_map<ValueId, size_t> positions_;
  Ledger ledger_;
  PlaceTracker places_;
  Trace trace_;
};

}  // namespace

absl::StatusOr<Trace> TraceOnnx(const Graph& graph, std::span<const Port> inputs,
                                const OnnxContext& context) {
  std::vector<OnnxType> types;
  for (size_t i = 0; i < inputs.size(); ++i)
    types.emplace_back(OnnxType::Of(graph.value(graph.inputs()[i]))).dims = inputs[i].dims;
  // Inference cannot tell the shape that a loop builds in a sequence.
  std::map<ValueId, Shape> pooled;
  for (const fuse::Match& match : context.lookups) {
    const Dim& columns = graph.type(match.table).dims[1];
    Shape& dims = pooled[match.result] = {Dim::Unknown()};
    if (match.form.keeps_axis) dims.emplace_back(1);
    dims.push_back(columns.is_constant() ? WidthOf(match.form.storage, columns.bound())
                                         : Dim::Unknown());
  }
  KERF_ASSIGN_OR_RETURN(Facts facts, onnx_ops::ExpectFacts(graph, types, std::move(pooled),
                                                           context.backends, context.inference));
  return Tracer(graph, std::move(facts), context.lookups).Run(inputs);
}

}  // namespace kerf::batch
