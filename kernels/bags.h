#pragma once

#include <memory_resource>
#include <vector>

#include "kernels/lookup.h"

namespace kerf::kernels {

using Numbers = std::pmr::vector<int64_t>;

// Some bags' rows and weights, in the form of a Chunk.
struct Members {
  explicit Members(std::pmr::memory_resource* memory)
      : ends(memory), copied_rows(memory), copied_weights(memory) {}

  const int64_t* rows = nullptr;
  const float* weights = nullptr;
  Numbers ends;
  Numbers copied_rows;
  std::pmr::vector<float> copied_weights;
};

// Which indices are in which bag of a lookup. All that fails throws BadLookup.
class BagLayout {
 public:
  // Checks all but the indices' values. Both arguments must outlive it.
  BagLayout(const Lookup& lookup, std::pmr::memory_resource* memory);

  // Of the result, without its last axis.
  std::span<const int64_t> dims() const { return dims_; }
  int64_t count() const { return count_; }
  // The position at which a bag starts, or with count() that at which the last ends.
  int64_t start(int64_t bag) const { return bounds_.empty() ? bag * bag_size_ : bounds_[bag]; }
  // What the last bag's result is to be multiplied by: see Rest::kCounted.
  float LastFactor() const;

  // These two list the bags from `first` up to `end`, and are safe to call concurrently. The first
  // takes the indices for row numbers, unchecked, and returns false if the form rules that out.
  bool ListAsGiven(int64_t first, int64_t end, Members& members) const;
  void ListOneByOne(int64_t first, int64_t end, int64_t table_rows, Members& members) const;

 private:
  void BroadcastLastAxis();
  void ReadLengths();
  void ReadOffsets();
  // Where the element at `position` of the broadcast shape is, in a tensor of `dims`.
  int64_t SourceOf(int64_t position, std::span<const int64_t> dims) const;

  const Lookup& lookup_;
  Integers indices_;
  Numbers dims_;
  int64_t count_ = 1;
  // Empty if all bags have `bag_size_`.
  Numbers bounds_;
  int64_t bag_size_ = 0;
  // Of the indices and the weights together. Empty unless one of them is broadcast.
  Numbers broadcast_;
};

}  // namespace kerf::kernels
