#include "core/batch/places.h"

#include <algorithm>

#include "core/onnx/fuse/facts.h"
#include "core/onnx/ops/placement.h"

namespace kerf::batch {
namespace {

using onnx_ops::IsOneOf;

Role RoleOfResult(const Step& op) {
  for (size_t i = 0; i < op.num_inputs(); ++i) {
    if (!op.role(i).is_uniform()) return Role::Of(RuleFor(op.node())(op).at(0));
  }
  return {};
}

Dim OnlyNumberOf(const Step& op, size_t input) {
  const std::vector<Element> elements = op.Elements("", input);
  Step::Require(elements.size() == 1);
  return Step::Known(elements[0].exact);
}

}  // namespace

bool PlaceTracker::Concerns(const Node& node) const {
  return node.outputs.size() == 1 &&
         (IsOneOf(node, {"Range"}) ||
          std::ranges::any_of(node.inputs, [&](ValueId id) { return places_.contains(id); }));
}

std::optional<Rows> PlaceTracker::Follow(const onnx_ops::Op& op, std::vector<const Role*> roles,
                                         const Ledger& ledger) {
  const Node& node = op.node();
  for (size_t i = 0; i < roles.size(); ++i) {
    if (const auto found = places_.find(node.inputs[i]); found != places_.end())
      roles[i] = &found->second.role;
  }
  const Step step(op, roles, ledger);
  if (IsOneOf(node, {"Gather", "GatherND"})) return OfGathered(step);
  Places result = OfResult(step);
  places_[node.outputs[0]] = std::move(result);
  return std::nullopt;
}

const PlaceTracker::Places& PlaceTracker::At(const Step& op, size_t input) const {
  const auto found = places_.find(op.node().inputs.at(input));
  Step::Require(found != places_.end());
  return found->second;
}

PlaceTracker::Places PlaceTracker::OfResult(const Step& op) const {
  const Node& node = op.node();
  if (IsOneOf(node, {"Range"})) {
    Step::Require(op.out().type.dtype == DType::kInt64 && OnlyNumberOf(op, 0) == 0 &&
                  OnlyNumberOf(op, 2) == 1);
    const Dim limit = OnlyNumberOf(op, 1);
    if (op.role(1).is_uniform()) return {.span = limit};
    const Rows rows = Step::Known(op.ledger().AsRows(limit));
    Step::Require(rows.inner == 1);
    return {Role::Of(rows), 1, 1};
  }
  if (IsOneOf(node, {"Add", "Mul"})) return OfArithmetic(op);
  Places result = At(op, 0);
  Step::Require(!result.is_tuples);
  for (size_t i = 1; i < op.num_inputs(); ++i)
    Step::Require(!places_.contains(node.inputs[i]) || At(op, i).stride == 0);
  if (IsOneOf(node, {"Concat"})) {
    Step::Require(result.stride == 1 && result.span == 1 && op.dims(0).back() == 1 &&
                  Step::Axis(op.Int("axis", 0), op.rank(0)) == op.rank(0) - 1);
    result.is_tuples = true;
  } else {
    Step::Require(fuse::CastsTo(node, DType::kInt64) ||
                  IsOneOf(node, {"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose",
                                 "Unsqueeze"}));
  }
  result.role = RoleOfResult(op);
  return result;
}

PlaceTracker::Places PlaceTracker::OfArithmetic(const Step& op) const {
  const size_t own = op.role(0).has_rows() ? 0 : 1;
  const Places& numbers = At(op, own);
  Step::Require(!numbers.is_tuples && numbers.stride != 0 && numbers.span == 1);
  op.RequireUniform(1 - own);
  if (op.node().op == "Add") return {RoleOfResult(op), numbers.stride, At(op, 1 - own).span};
  const Dim factor = OnlyNumberOf(op, 1 - own);
  Step::Require(factor != 0 && factor.offset() >= 0);
  return {RoleOfResult(op), numbers.stride * factor, 1};
}

Rows PlaceTracker::OfGathered(const Step& op) const {
  const Places& indices = At(op, 1);
  const Rows& data = op.rows(0);
  const Rows& picked = op.rows(1);
  const bool by_tuples = op.node().op == "GatherND";
  const int64_t axis = Step::Axis(op.Int("axis", 0), op.rank(0));
  Step::Require(!places_.contains(op.node().inputs[0]) && indices.is_tuples == by_tuples &&
                op.Int("batch_dims", 0) == 0 &&
                data == Rows{axis, picked.count, 1, indices.stride} &&
                (indices.span == 1 || indices.span == indices.stride));
  return picked.At(axis + picked.axis);
}

}  // namespace kerf::batch
