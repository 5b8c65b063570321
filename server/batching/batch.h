#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/batching/block.h"
#include "server/batching/recipe.h"

namespace kerf {

// Requests of one graph as the inputs of one run, and their parts of its outputs.
class Batch {
 public:
  // What JoinRecipe::Measure has accepted. The inputs must outlive the batch.
  struct Member {
    std::span<const TensorView> inputs;
    Extents extents;
  };

  // `recipe` must outlive it.
  Batch(const JoinRecipe& recipe, Member first);

  // Unless it differs from the others in what they must share, the batch would pass a bound, or
  // more than `most_waste` of its padded inputs would be padding.
  bool TryAdd(const Member& member, double most_waste = 1);
  // Adds those that suit the first member, and returns their positions in the order in which it
  // did. The nearest in length come first, and of those the earliest. A candidate may be null.
  std::vector<size_t> Fill(std::span<const Member* const> candidates);

  size_t size() const { return members_.size(); }
  // Of the members' own inputs, as a measure of their work.
  int64_t bytes() const { return bytes_; }

  // The joined inputs, without their elements. WriteInput gives those.
  std::vector<TensorView> Inputs() const;
  void WriteInput(size_t input, std::span<char> room) const;
  // Nothing if the output's shape is not as the recipe says.
  std::optional<Block> PartOf(size_t member, size_t output, const TensorView& whole) const;

 private:
  bool Agrees(const Member& member) const;
  int64_t DistanceInLength(const Member& member) const;
  void WriteOffsets(size_t input, std::span<char> room) const;

  const JoinRecipe& recipe_;
  std::vector<Member> members_;
  // By member: the sums of those before it.
  std::vector<Extents> starts_;
  Extents extents_;
  // By input.
  std::vector<std::vector<int64_t>> dims_;
  int64_t bytes_ = 0;
  // Of the inputs that have a fill, without it.
  int64_t unpadded_bytes_ = 0;
};

}  // namespace kerf
