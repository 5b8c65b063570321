#include "core/batch/step.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace kerf::batch {

// NOLINTNEXTLINE(hicpp-exception-baseclass): the tracer catches it, and keeps it.
void Step::Refuse(std::string reason) { throw Hazard{std::move(reason)}; }

const Role& Step::role(size_t input) const {
  static const Role* const kAbsent = new Role;
  return has(input) ? *roles_[input] : *kAbsent;
}

const Rows& Step::rows(size_t input) const {
  if (role(input).kind == Role::Kind::kSizes) RefuseSize();
  if (!role(input).has_rows()) RefuseMixing();
  return role(input).rows;
}

void Step::RequireUniform(size_t input) const {
  if (role(input).kind == Role::Kind::kSizes) RefuseSize();
  if (!role(input).is_uniform()) RefuseMixing();
}

void Step::RequireUniformFrom(size_t first_input) const {
  for (size_t input = first_input; input < num_inputs(); ++input) RequireUniform(input);
}

std::vector<Element> Step::Elements(std::string_view attribute, size_t input) const {
  if (role(input).has_rows()) RefuseMixing();
  std::vector<Element> elements;
  for (const onnx_ops::Number& number : List(attribute, input).value_or(onnx_ops::Numbers())) {
    Element& element = elements.emplace_back(role(input).is_uniform());
    if (const std::optional<Dim>& exact = number.exact()) {
      const Dim resolved = ledger_.Resolve(*exact);
      element = {element.is_uniform || ledger_.IsUniform(resolved), resolved};
    }
  }
  return elements;
}

AxisMap Step::Same(size_t input) const {
  return has(input) ? Aligned(input, rank(input)) : AxisMap();
}

AxisMap Step::Aligned(size_t input, int64_t output_rank) const {
  if (!has(input)) return {};
  Require(rank(input) <= output_rank);
  AxisMap map(rank(input));
  std::iota(map.begin(), map.end(), output_rank - rank(input));
  return map;
}

AxisMap Step::Without(size_t input, int64_t axis) const {
  AxisMap map = Same(input);
  map[Axis(axis, rank(input))] = kGone;
  return map;
}

Rows Step::Follow(const std::vector<AxisMap>& maps, bool broadcasts) const {
  RequireUniformFrom(maps.size());
  std::optional<Rows> result;
  for (size_t input = 0; input < maps.size(); ++input) {
    if (role(input).is_uniform()) continue;
    const Rows& own = rows(input);
    const int64_t axis = own.axis < std::ssize(maps[input]) ? maps[input][own.axis] : kGone;
    if (axis == kGone || std::ranges::count(maps[input], axis) > 1) RefuseMixing();
    if (result && *result != own.At(axis)) Refuse("its inputs' rows do not line up");
    result = own.At(axis);
  }
  const Rows found = Known(result);
  for (size_t input = 0; input < maps.size(); ++input) {
    if (!has(input) || !role(input).is_uniform()) continue;
    for (size_t axis = 0; axis < maps[input].size(); ++axis) {
      if (maps[input][axis] == found.axis && !(broadcasts && dims(input).at(axis) == 1))
        RefusePosition();
    }
  }
  return found;
}

Rule RuleFor(const Node& node) {
  static const Rules* const kRules = [] {
    auto* rules = new Rules;
    AddComputeRules(*rules);
    AddLayoutRules(*rules);
    return rules;
  }();
  const auto found =
      kRules->find(node.domain.empty() ? node.op : absl::StrCat(node.domain, ":", node.op));
  if (found != kRules->end()) return found->second;
  Step::Refuse(node.bodies.empty() ? "kerf does not know what it does to rows"
                                   : "kerf does not follow rows through a subgraph");
}

}  // namespace kerf::batch
