#include "server/batching/batch.h"

#include <algorithm>
#include <cstring>

#include "kerf/payload/v1/batching.pb.h"

namespace kerf {
namespace {

using payload::v1::Batching;

// These hold for a graph without bounds too. A larger run gains nothing more.
constexpr size_t kMostMembers = 256;
constexpr int64_t kMostBytes = int64_t{32} << 20;
// Beyond this, the padding costs more than a run of their own does for those that need it.
constexpr double kMostWaste = 0.1;

bool IsSummed(const Batching::Variable& variable) {
  return variable.kind() == Batching::KIND_BATCH || variable.kind() == Batching::KIND_LIST;
}

bool HoldsOffsets(const Batching::Input& input) {
  return input.contents() == Batching::CONTENTS_STARTS ||
         input.contents() == Batching::CONTENTS_BOUNDS;
}

// A request's last bound is the next one's first.
int64_t Overlap(const Batching::Input& input) {
  return input.contents() == Batching::CONTENTS_BOUNDS ? 1 : 0;
}

void Extend(const Batching::Input& input, std::span<const int64_t> more,
            std::vector<int64_t>& dims) {
  for (int axis = 0; input.has_axis() && axis < std::ssize(dims); ++axis)
    dims[axis] = axis == input.axis() ? dims[axis] + more[axis] - Overlap(input)
                                      : std::max(dims[axis], more[axis]);
}

template <typename Integer>
void CopyShifted(std::string_view offsets, int64_t shift, char* target) {
  for (size_t at = 0; at < offsets.size(); at += sizeof(Integer)) {
    Integer offset = 0;
    std::memcpy(&offset, &offsets[at], sizeof(offset));
    offset = static_cast<Integer>(offset + shift);
    std::memcpy(target + at, &offset, sizeof(offset));
  }
}

}  // namespace

Batch::Batch(const JoinRecipe& recipe, Member first)
    : recipe_(recipe), starts_{Extents(first.extents.size())}, extents_(first.extents) {
  for (int i = 0; i < std::ssize(first.inputs); ++i) {
    const TensorView& input = first.inputs[i];
    dims_.emplace_back(input.dims.begin(), input.dims.end());
    bytes_ += std::ssize(input.bytes);
    if (!recipe.message().inputs(i).fill().empty()) unpadded_bytes_ += std::ssize(input.bytes);
  }
  members_.push_back(std::move(first));
}

bool Batch::Agrees(const Member& member) const {
  const Batching& recipe = recipe_.message();
  for (int i = 0; i < recipe.variables_size(); ++i) {
    const Batching::Variable& variable = recipe.variables(i);
    const int64_t own = member.extents[i];
    if (IsSummed(variable) ? extents_[i] + own > std::min<int64_t>(variable.bound(), INT32_MAX)
                           : variable.kind() != Batching::KIND_PADDED && own != extents_[i])
      return false;
  }
  for (int i = 0; i < recipe.inputs_size(); ++i) {
    if (!recipe.inputs(i).has_axis() && member.inputs[i].bytes != members_[0].inputs[i].bytes)
      return false;
  }
  return true;
}

bool Batch::TryAdd(const Member& member, double most_waste) {
  if (members_.size() >= kMostMembers || !Agrees(member)) return false;
  const Batching& recipe = recipe_.message();
  int64_t all = 0;
  int64_t padded = 0;
  int64_t unpadded = unpadded_bytes_;
  std::vector<int64_t> dims;
  for (int i = 0; i < recipe.inputs_size(); ++i) {
    Extend(recipe.inputs(i), member.inputs[i].dims, dims = dims_[i]);
    const int64_t bytes = ByteSize(member.inputs[i].dtype, dims).value_or(INT64_MAX);
    if (bytes > kMostBytes - all) return false;
    all += bytes;
    if (recipe.inputs(i).fill().empty()) continue;
    padded += bytes;
    unpadded += std::ssize(member.inputs[i].bytes);
  }
  if (static_cast<double>(padded - unpadded) > most_waste * static_cast<double>(padded))
    return false;

  unpadded_bytes_ = unpadded;
  for (int i = 0; i < recipe.inputs_size(); ++i) {
    Extend(recipe.inputs(i), member.inputs[i].dims, dims_[i]);
    bytes_ += std::ssize(member.inputs[i].bytes);
  }
  starts_.push_back(extents_);
  for (int i = 0; i < recipe.variables_size(); ++i)
    extents_[i] = IsSummed(recipe.variables(i)) ? extents_[i] + member.extents[i]
                                                : std::max(extents_[i], member.extents[i]);
  members_.push_back(member);
  return true;
}

int64_t Batch::DistanceInLength(const Member& member) const {
  int64_t distance = 0;
  for (int i = 0; i < std::ssize(extents_); ++i) {
    if (recipe_.message().variables(i).kind() == Batching::KIND_PADDED)
      distance += std::abs(member.extents[i] - members_[0].extents[i]);
  }
  return distance;
}

std::vector<size_t> Batch::Fill(std::span<const Member* const> candidates) {
  std::vector<std::pair<int64_t, size_t>> order;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i] != nullptr) order.emplace_back(DistanceInLength(*candidates[i]), i);
  }
  std::ranges::sort(order);
  std::vector<size_t> added;
  for (const auto& [distance, i] : order) {
    if (TryAdd(*candidates[i], kMostWaste)) added.push_back(i);
  }
  return added;
}

std::vector<TensorView> Batch::Inputs() const {
  std::vector<TensorView> inputs;
  inputs.reserve(dims_.size());
  for (size_t i = 0; i < dims_.size(); ++i)
    inputs.push_back({"", members_[0].inputs[i].dtype, dims_[i]});
  return inputs;
}

void Batch::WriteOffsets(size_t input, std::span<char> room) const {
  const Batching::Input& recipe = recipe_.message().inputs(static_cast<int>(input));
  const bool is_wide = members_[0].inputs[input].dtype == DType::kInt64;
  char* target = room.data();
  int64_t shift = 0;
  for (const Member& member : members_) {
    const std::string_view offsets = member.inputs[input].bytes;
    is_wide ? CopyShifted<int64_t>(offsets, shift, target)
            : CopyShifted<int32_t>(offsets, shift, target);
    target += std::ssize(offsets) - (Overlap(recipe) * (is_wide ? 8 : 4));
    shift += Evaluate(recipe.lists(0), member.extents);
  }
}

void Batch::WriteInput(size_t input, std::span<char> room) const {
  const Batching::Input& recipe = recipe_.message().inputs(static_cast<int>(input));
  if (!recipe.has_axis()) {
    std::ranges::copy(members_[0].inputs[input].bytes, room.begin());
    return;
  }
  if (HoldsOffsets(recipe)) {
    WriteOffsets(input, room);
    return;
  }
  const std::string& fill = recipe.fill();
  for (size_t at = 0; !fill.empty() && at + fill.size() <= room.size(); at += fill.size())
    std::ranges::copy(fill, &room[at]);
  char* target = room.data();
  for (const Member& member : members_) {
    const TensorView& own = member.inputs[input];
    Block::Of(own).CopyTo(target, dims_[input]);
    target += own.dims[recipe.axis()] * StrideOf(own.dtype, dims_[input], recipe.axis());
  }
}

std::optional<Block> Batch::PartOf(size_t member, size_t output, const TensorView& whole) const {
  const Batching::Output& recipe = recipe_.message().outputs(static_cast<int>(output));
  const int axis = recipe.axis();
  if (axis >= std::ssize(whole.dims) || Info(whole.dtype).bits < 8 ||
      !IsSummed(recipe_.message().variables(recipe.variable())) ||
      (!recipe.dims().empty() && recipe.dims_size() != std::ssize(whole.dims)))
    return std::nullopt;
  const Extents& own = members_[member].extents;
  const int64_t total = extents_[recipe.variable()];
  const int64_t each = total == 0 ? 0 : whole.dims[axis] / total;
  if (each * total != whole.dims[axis]) return std::nullopt;
  Block part = Block::Of(whole);
  for (int other = 0; other < recipe.dims_size(); ++other) {
    if (other == axis) continue;
    if (Evaluate(recipe.dims(other), extents_) != whole.dims[other]) return std::nullopt;
    part.dims[other] = Evaluate(recipe.dims(other), own);
  }
  part.dims[axis] = each * own[recipe.variable()];
  part.first += each * starts_[member][recipe.variable()] * StrideOf(whole.dtype, whole.dims, axis);
  return part;
}

}  // namespace kerf
