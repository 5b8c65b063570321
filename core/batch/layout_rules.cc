#include <algorithm>

#include "core/batch/step.h"

namespace kerf::batch {
namespace {

using onnx_ops::AttrOf;
using onnx_ops::Ints;

Shape Part(const Shape& dims, int64_t begin, int64_t end) {
  return {dims.begin() + begin, dims.begin() + end};
}

// The elements keep their order, so the axes before the rows can pass to their `outer` part or be
// taken from it, and likewise those after. `dims` is the new shape, which has the rows at `axis`,
// and `size` the size of that axis if the op is told it.
Rows Regrouped(const Step& op, const Shape& dims, int64_t axis, const std::optional<Dim>& size) {
  const Rows& rows = op.rows(0);
  Shape before = Part(op.dims(0), 0, rows.axis);
  Shape after = Part(op.dims(0), rows.axis + 1, op.rank(0));
  before.push_back(rows.outer);
  after.push_back(rows.inner);
  const std::optional<Dim> outer = Quotient(before, Part(dims, 0, axis));
  if (!outer) Step::RefuseMixing();
  const std::optional<Dim> inner = size ? Quotient({*size}, {*outer, rows.count})
                                        : Quotient(after, Part(dims, axis + 1, std::ssize(dims)));
  if (!inner || !op.ledger().IsUniform(*inner)) Step::RefuseMixing();
  return {axis, rows.count, *outer, *inner};
}

// The one element that is not uniform, as an axis that has rows. Nothing if all are uniform.
std::optional<Rows> RowsAmong(const Step& op, const std::vector<Element>& sizes) {
  std::optional<Rows> found;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis].is_uniform) continue;
    const std::optional<Dim>& size = sizes[axis].exact;
    const std::optional<Rows> rows = size ? op.ledger().AsRows(*size) : std::nullopt;
    if (found || !rows) Step::RefuseSize();
    found = rows->At(axis);
  }
  return found;
}

Results Reshape(const Step& op) {
  const Rows& rows = op.rows(0);
  std::vector<Element> sizes = op.Elements("shape", 1);
  const Shape dims = Step::Known(op.out().type.dims);
  Step::Require(dims.size() == sizes.size());
  if (op.Int("allowzero", 0) == 0 && rows.axis < std::ssize(sizes) && sizes[rows.axis].Is(0))
    sizes[rows.axis] = {false, rows.size()};
  if (const std::optional<Rows> told = RowsAmong(op, sizes))
    return {Regrouped(op, dims, told->axis, told->size())};
  const auto open = std::ranges::find_if(sizes, [](const Element& size) { return size.Is(-1); });
  if (open == sizes.end()) Step::Refuse("its shape has no room for more rows");
  return {Regrouped(op, dims, open - sizes.begin(), std::nullopt)};
}

Results Flatten(const Step& op) {
  const int64_t given = op.Int("axis", 1);
  const int64_t split = given == op.rank(0) ? given : Step::Axis(given, op.rank(0));
  const Shape dims = {SizeTo(op.dims(0), split), SizeFrom(op.dims(0), split)};
  return {Regrouped(op, dims, op.rows(0).axis < split ? 0 : 1, std::nullopt)};
}

Results Squeeze(const Step& op) {
  if (op.Elements("axes", 1).empty())
    Step::Refuse("it has no axes, so it would drop a single row's");
  const Ints axes = op.Axes(1, op.rank(0));
  AxisMap map;
  for (int64_t axis = 0, next = 0; axis < op.rank(0); ++axis)
    map.push_back(std::ranges::count(axes, axis) > 0 ? kGone : next++);
  return {op.Follow({map})};
}

Results Unsqueeze(const Step& op) {
  const int64_t rank = op.rank(0) + std::ssize(op.Elements("axes", 1));
  const Ints added = op.Axes(1, rank);
  AxisMap map;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(added, axis) == 0) map.push_back(axis);
  }
  return {op.Follow({map})};
}

Results Transpose(const Step& op) {
  AxisMap map = op.Same(0);
  const Ints order = AttrOf(op.node(), "perm", Ints(map.rbegin(), map.rend()));
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) map.at(order[axis]) = axis;
  return {op.Follow({map})};
}

// Its tensors are every `kStride`-th input from `kFirst` on.
template <size_t kFirst, size_t kStride>
Results Concat(const Step& op) {
  std::vector<AxisMap> maps(op.num_inputs());
  for (size_t i = kFirst; i < maps.size(); i += kStride) maps[i] = op.Without(i, op.Int("axis", 1));
  return {op.Follow(maps, /*broadcasts=*/false)};
}

Results Split(const Step& op) {
  return op.InAllOutputs(op.Follow({op.Without(0, op.Int("axis", 0))}));
}

Results Slice(const Step& op) {
  if (op.role(0).is_uniform()) Step::RefusePosition();
  const Rows& rows = op.rows(0);
  const std::vector<Element> starts = op.Elements("starts", 1);
  const std::vector<Element> ends = op.Elements("ends", 2);
  const std::vector<Element> steps = op.Elements("steps", 4);
  const Ints axes = op.Axes(3, op.rank(0));
  for (size_t i = 0; i < starts.size(); ++i) {
    const Element step = steps.empty() ? Element{true, 1} : steps.at(i);
    const Element& end = ends.at(i);
    if (axes.at(i) != rows.axis) {
      if (!starts[i].is_uniform || !end.is_uniform || !step.is_uniform) Step::RefuseSize();
      continue;
    }
    // Exporters write the largest integer for "to the end".
    const bool is_past_all =
        end.exact && end.exact->is_constant() && end.exact->bound() >= INT32_MAX;
    if (!starts[i].Is(0) || !step.Is(1) || !(is_past_all || end.Is(rows.size())))
      Step::RefusePosition();
  }
  return {rows};
}

// For a list with an element for each of `axes`: those for the rows' axis must be `neutral`.
void RequireRowsSpared(const Step& op, const Ints& axes, std::span<const Element> list,
                       const Dim& neutral) {
  Step::Require(list.size() == axes.size());
  for (size_t i = 0; i < list.size(); ++i) {
    if (axes[i] == op.rows(0).axis && !list[i].Is(neutral)) Step::RefuseMixing();
    if (axes[i] != op.rows(0).axis && !list[i].is_uniform) Step::RefuseSize();
  }
}

Results Pad(const Step& op) {
  op.RequireUniformFrom(2);
  Ints axes = op.Axes(3, op.rank(0));
  std::ranges::copy(Ints(axes), std::back_inserter(axes));
  RequireRowsSpared(op, axes, op.Elements("pads", 1), 0);
  return {op.rows(0)};
}

Results Resize(const Step& op) {
  const auto text = [&](const char* name) { return AttrOf<std::string>(op.node(), name, ""); };
  // These move a row even at a scale of 1.
  Step::Require(!text("coordinate_transformation_mode").starts_with("tf_") &&
                !text("keep_aspect_ratio_policy").starts_with("not_"));
  const Ints axes = op.Axes(/*input=*/op.num_inputs(), op.rank(0));
  const bool by_sizes = op.has(3) && op.in(3).count() != 0;
  const size_t list = by_sizes ? 3 : std::min<size_t>(op.num_inputs() - 1, 2);
  RequireRowsSpared(op, axes, op.Elements("", list), by_sizes ? op.rows(0).size() : 1);
  return {op.rows(0)};
}

Results Tile(const Step& op) {
  const std::vector<Element> repeats = op.Elements("", 1);
  if (op.role(0).has_rows()) {
    RequireRowsSpared(op, op.Same(0), repeats, 1);
    return {op.rows(0)};
  }
  op.RequireUniform(0);
  Rows rows = Step::Known(RowsAmong(op, repeats));
  rows.inner = rows.inner * op.dims(0).at(rows.axis);
  return {rows};
}

Results ConstantOfShape(const Step& op) { return {Step::Known(RowsAmong(op, op.Elements("", 0)))}; }

Results Expand(const Step& op) {
  std::vector<Element> sizes = op.Elements("", 1);
  if (std::ssize(sizes) < op.rank(0))
    sizes.insert(sizes.begin(), op.rank(0) - sizes.size(), {true, 1});
  const int64_t added = std::ssize(sizes) - op.rank(0);
  const std::optional<Rows> told = RowsAmong(op, sizes);
  if (op.role(0).is_uniform()) {
    const Rows rows = Step::Known(told);
    if (rows.axis >= added && op.dims(0)[rows.axis - added] != 1) Step::RefusePosition();
    return {rows};
  }
  const Rows rows = op.rows(0).At(op.rows(0).axis + added);
  const bool agrees =
      told ? told->axis == rows.axis && told->size() == rows.size() : sizes[rows.axis].Is(1);
  if (!agrees) Step::RefuseMixing();
  return {rows};
}

Results Range(const Step& /*op*/) { Step::RefusePosition(); }

// The indices' axes take the place of `count` of the data's, from `first` on.
AxisMap DataOfGather(const Step& op, int64_t first, int64_t count, int64_t index_axes) {
  AxisMap map = op.Same(0);
  for (int64_t& axis : map) {
    if (axis >= first) axis = axis < first + count ? kGone : axis - count + index_axes;
  }
  return map;
}

Results Gather(const Step& op) {
  const int64_t axis = Step::Axis(op.Int("axis", op.Int("gather_axis", 0)), op.rank(0));
  return {op.Follow({DataOfGather(op, axis, 1, op.rank(1)), op.Aligned(1, axis + op.rank(1))})};
}

Results GatherND(const Step& op) {
  const int64_t shared = op.Int("batch_dims", 0);
  const Dim& depth = op.dims(1).at(op.rank(1) - 1);
  Step::Require(depth.is_constant());
  return {op.Follow(
      {DataOfGather(op, shared, depth.bound(), op.rank(1) - 1 - shared), op.Without(1, -1)},
      /*broadcasts=*/false)};
}

Results GatherElements(const Step& op) {
  return {op.Follow({op.Without(0, op.Int("axis", 0)), op.Same(1)}, /*broadcasts=*/false)};
}

Results ScatterElements(const Step& op) {
  const AxisMap map = op.Without(0, op.Int("axis", 0));
  return {op.Follow({map, map, map}, /*broadcasts=*/false)};
}

Results OneHot(const Step& op) {
  return {op.Follow({DataOfGather(op, Step::Axis(op.Int("axis", -1), op.rank(0) + 1), 0, 1)})};
}

Results Trilu(const Step& op) {
  if (op.rows(0).axis >= op.rank(0) - 2) Step::RefusePosition();
  return {op.Follow({op.Same(0)})};
}

}  // namespace

void AddLayoutRules(Rules& rules) {
  rules.insert({
      {"Concat", Concat<0, 1>},
      {"ConstantOfShape", ConstantOfShape},
      {"Expand", Expand},
      {"Flatten", Flatten},
      {"Gather", Gather},
      {"GatherElements", GatherElements},
      {"GatherND", GatherND},
      {"OneHot", OneHot},
      {"Pad", Pad},
      {"Range", Range},
      {"Reshape", Reshape},
      {"Resize", Resize},
      {"ScatterElements", ScatterElements},
      {"Slice", Slice},
      {"Split", Split},
      {"Squeeze", Squeeze},
      {"Tile", Tile},
      {"Transpose", Transpose},
      {"Trilu", Trilu},
      {"Unsqueeze", Unsqueeze},
      {"Upsample", Resize},
      {"com.microsoft:GatherBlockQuantized", Gather},
      {"com.microsoft:QLinearConcat", Concat<2, 3>},
  });
}

}  // namespace kerf::batch
