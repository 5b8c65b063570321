#include "kernels/bags.h"

#include <algorithm>
#include <format>

#include "kernels/pool_rows.h"

namespace kerf::kernels {
namespace {

using lookup_op::Bags;
using lookup_op::kNoPadding;
using lookup_op::Rest;

int64_t CountOf(const TensorView& floats) { return std::ssize(floats.bytes) / 4; }

// Without the axis that stands for a row's columns.
std::span<const int64_t> DimsOfWeights(const Lookup& lookup) {
  const std::span<const int64_t> dims = lookup.weights.dims;
  return dims.empty() ? dims : dims.first(dims.size() - 1);
}

// Counted from the back, and 1 before the first.
int64_t SizeAt(std::span<const int64_t> dims, size_t axis) {
  return axis < dims.size() ? dims[dims.size() - 1 - axis] : 1;
}

int64_t RowOf(const Lookup& lookup, int64_t index, int64_t position, int64_t table_rows) {
  if (index < (lookup.form.wraps ? -table_rows : 0) || index >= table_rows) {
    throw BadLookup(lookup, std::format("index {} at position {} is outside its table of {} rows",
                                        index, position, table_rows));
  }
  return index < 0 ? index + table_rows : index;
}

}  // namespace

BagLayout::BagLayout(const Lookup& lookup, std::pmr::memory_resource* memory)
    : lookup_(lookup),
      indices_(lookup, lookup.indices, "indices"),
      dims_(memory),
      bounds_(memory),
      broadcast_(memory) {
  const lookup_op::Form& form = lookup.form;
  if (form.weighted && lookup.weights.dtype != DType::kFloat32)
    throw BadLookup(lookup, "its weights are not float32");
  if (form.bags == Bags::kLastAxis) {
    BroadcastLastAxis();
  } else {
    form.bags == Bags::kLengths ? ReadLengths() : ReadOffsets();
    count_ = dims_.emplace_back(std::ssize(bounds_) - 1);
    if (form.weighted && CountOf(lookup.weights) != indices_.size()) {
      throw BadLookup(lookup, std::format("there are {} weights for {} indices",
                                          CountOf(lookup.weights), indices_.size()));
    }
  }
  if (form.keeps_axis) dims_.push_back(1);
}

void BagLayout::BroadcastLastAxis() {
  const std::span<const int64_t> own = lookup_.indices.dims;
  const std::span<const int64_t> other = lookup_.form.weighted ? DimsOfWeights(lookup_) : own;
  bool fits = !own.empty() && (!lookup_.form.weighted || SizeAt(lookup_.weights.dims, 0) == 1);
  bool differs = false;
  int64_t total = 1;
  for (size_t axis = std::max(own.size(), other.size()); axis-- > 0;) {
    const int64_t a = SizeAt(own, axis);
    const int64_t b = SizeAt(other, axis);
    differs |= a != b;
    fits &= a == b || a == 1 || b == 1;
    count_ = total;
    fits &= !__builtin_mul_overflow(total, dims_.emplace_back(a == 1 ? b : a), &total);
  }
  if (!fits) {
    throw BadLookup(lookup_, std::format("its indices, {}, and its weights, {}, make no bags",
                                         Describe(lookup_.indices.dtype, own),
                                         Describe(lookup_.weights.dtype, lookup_.weights.dims)));
  }
  if (differs) broadcast_ = dims_;
  bag_size_ = dims_.back();
  dims_.pop_back();
}

void BagLayout::ReadLengths() {
  const Integers lengths(lookup_, lookup_.bags, "lengths");
  bounds_.resize(lengths.size() + 1);
  for (int64_t bag = 0; bag < lengths.size(); ++bag) {
    const int64_t length = lengths[bag];
    const int64_t left = indices_.size() - bounds_[bag];
    if (length < 0 || length > left) {
      throw BadLookup(lookup_,
                      std::format("length {} of bag {} is {}", length, bag,
                                  length < 0 ? "negative"
                                             : std::format("more than the {} indices left", left)));
    }
    bounds_[bag + 1] = bounds_[bag] + length;
  }
  if (bounds_.back() == indices_.size()) return;
  throw BadLookup(lookup_, std::format("the lengths add up to {}, but there are {} indices",
                                       bounds_.back(), indices_.size()));
}

void BagLayout::ReadOffsets() {
  const Integers offsets(lookup_, lookup_.bags, "offsets");
  bounds_.reserve(offsets.size() + 1);
  for (int64_t bag = 0, least = 0; bag < offsets.size(); ++bag) {
    const int64_t offset = offsets[bag];
    if (offset < least || offset > indices_.size()) {
      throw BadLookup(lookup_,
                      std::format("offset {} of bag {} is not from {} to {}; offsets must not "
                                  "decrease, nor pass the number of indices",
                                  offset, bag, least, indices_.size()));
    }
    least = bounds_.emplace_back(offset);
  }
  if (lookup_.form.bags == Bags::kStarts) bounds_.push_back(indices_.size());
  if (bounds_.empty()) throw BadLookup(lookup_, "it has no offset, not even the last bag's end");
  if (lookup_.form.rest == Rest::kPooled && bounds_.size() > 1 &&
      bounds_.back() > bounds_.rbegin()[1])
    bounds_.back() = indices_.size();
}

float BagLayout::LastFactor() const {
  if (lookup_.form.rest != Rest::kCounted || bounds_.size() < 2) return 1;
  const int64_t first = bounds_.rbegin()[1];
  if (first == bounds_.back()) return 1;
  return static_cast<float>(bounds_.back() - first) / static_cast<float>(indices_.size() - first);
}

bool BagLayout::ListAsGiven(int64_t first, int64_t end, Members& members) const {
  const lookup_op::Form& form = lookup_.form;
  if (!broadcast_.empty() || form.padding != kNoPadding || form.negative_padding != kNoPadding)
    return false;
  const int64_t begin = start(first);
  const int64_t readable = start(end) + kMostAhead;
  indices_.Visit([&]<typename Index>(const Index* indices) {
    if constexpr (std::is_same_v<Index, int64_t>) {
      members.rows = indices + begin;
      if (readable <= indices_.size()) return;
    }
    members.copied_rows.reserve(readable - begin);
    members.copied_rows.assign(indices + begin, indices + std::min(readable, indices_.size()));
    members.copied_rows.resize(readable - begin);
    members.rows = members.copied_rows.data();
  });
  members.ends.resize(end - first);
  for (int64_t bag = first; bag < end; ++bag) members.ends[bag - first] = start(bag + 1) - begin;
  if (form.weighted)
    members.weights = reinterpret_cast<const float*>(lookup_.weights.bytes.data()) + begin;
  return true;
}

int64_t BagLayout::SourceOf(int64_t position, std::span<const int64_t> dims) const {
  if (broadcast_.empty()) return position;
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t size = SizeAt(broadcast_, axis);
    if (SizeAt(dims, axis) != 1) source += position % size * stride;
    position /= size;
    stride *= SizeAt(dims, axis);
  }
  return source;
}

void BagLayout::ListOneByOne(int64_t first, int64_t end, int64_t table_rows,
                             Members& members) const {
  const lookup_op::Form& form = lookup_.form;
  const std::span<const int64_t> weight_dims = DimsOfWeights(lookup_);
  const auto* weights = reinterpret_cast<const float*>(lookup_.weights.bytes.data());
  const int64_t index_step = broadcast_.empty() || SizeAt(lookup_.indices.dims, 0) != 1 ? 1 : 0;
  const int64_t weight_step = broadcast_.empty() || SizeAt(weight_dims, 0) != 1 ? 1 : 0;
  members.ends.resize(end - first);
  members.copied_rows.resize(start(end) - start(first) + kMostAhead);
  members.rows = members.copied_rows.data();
  if (form.weighted) members.copied_weights.resize(start(end) - start(first));
  int64_t kept = 0;
  for (int64_t bag = first; bag < end; members.ends[bag++ - first] = kept) {
    const int64_t size = start(bag + 1) - start(bag);
    if (size == 0) continue;
    const int64_t first_index = SourceOf(start(bag), lookup_.indices.dims);
    const int64_t first_weight = SourceOf(start(bag), weight_dims);
    for (int64_t i = 0; i < size; ++i) {
      const int64_t position = first_index + (i * index_step);
      const int64_t index = indices_[position];
      members.copied_rows[kept] = RowOf(lookup_, index, position, table_rows);
      if (form.weighted) members.copied_weights[kept] = weights[first_weight + (i * weight_step)];
      kept += index == form.padding || index == form.negative_padding ? 0 : 1;
    }
  }
  if (form.weighted) members.weights = members.copied_weights.data();
}

}  // namespace kerf::kernels
