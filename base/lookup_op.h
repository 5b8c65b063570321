#pragma once

#include <cstdint>
#include <limits>

// kerf's PooledLookup op, as the compiler writes it and the kernel reads it. Linked models and
// artifacts store it, so a change to what a number here means needs a new version.
//
// One op holds many lookups, and has one float32 output for each. A lookup's inputs are its table,
// its indices, and then those of its bags, weights and scales that its form has.
namespace kerf::lookup_op {

inline constexpr const char* kDomain = "ai.kerf.kernels";
inline constexpr int kVersion = 1;
inline constexpr const char* kType = "PooledLookup";
// Followed by a lookup's number, the attribute that says what errors call it.
inline constexpr const char* kLabelPrefix = "label";
// Among the ONNXIFI extensions of a backend that finds lookups in the standard ops that it gets.
inline constexpr const char* kExtension = "kerf_pooled_lookup";

// How a table holds a row.
enum class Storage : uint8_t {
  kPlain,     // As float32 or float16.
  kFused8,    // Bytes, then a float32 scale and bias.
  kFused4,    // Half bytes, the low bits first, then a float16 scale and bias.
  kFused2,    // Quarter bytes, likewise.
  kSeparate,  // Bytes. Another input has each row's float32 scale and bias.
};

enum class Pooling : uint8_t { kSum, kMean, kMax };

// What divides the indices into bags.
enum class Bags : uint8_t {
  kLastAxis,  // Their last axis. Weights have one more, of size 1, and broadcast against them.
  kLengths,   // A size for each bag. Those add up to all indices.
  kStarts,    // An offset for each bag. The last bag ends with the indices.
  kBounds,    // An offset for each bag, and one for the last one's end.
};

// What the indices after the last bound are to a last bag that is not empty. PyTorch's exports of
// the mean and the maximum do not ignore them.
enum class Rest : uint8_t { kIgnored, kCounted, kPooled };

inline constexpr int64_t kNoPadding = std::numeric_limits<int64_t>::min();

struct Form {
  // Calls `visit` with each field and the name of its attribute, a list with a number for each
  // lookup.
  template <typename Visit>
  void ForEachField(const Visit& visit) {
    visit("storage", storage);
    visit("pooling", pooling);
    visit("bags", bags);
    visit("rest", rest);
    visit("weighted", weighted);
    visit("wraps", wraps);
    visit("keeps_axis", keeps_axis);
    visit("empty_is_zero", empty_is_zero);
    visit("padding", padding);
    visit("negative_padding", negative_padding);
  }

  int input_count() const {
    return 2 + (bags == Bags::kLastAxis ? 0 : 1) + (weighted ? 1 : 0) +
           (storage == Storage::kSeparate ? 1 : 0);
  }

  Storage storage = Storage::kPlain;
  Pooling pooling = Pooling::kSum;
  Bags bags = Bags::kLastAxis;
  Rest rest = Rest::kIgnored;
  // Whether each row is multiplied by a float32 weight before it is pooled.
  bool weighted = false;
  // Whether a negative index counts from the table's end. Otherwise it is an error.
  bool wraps = true;
  // Whether the result has an axis of size 1 before its last.
  bool keeps_axis = false;
  // Otherwise the maximum of no rows is minus infinity. Their sum and their mean are always 0.
  bool empty_is_zero = false;
  // The indices that belong to no bag.
  int64_t padding = kNoPadding;
  int64_t negative_padding = kNoPadding;
};

// For a quantized storage.
constexpr int BitsOf(Storage storage) {
  if (storage == Storage::kFused4) return 4;
  return storage == Storage::kFused2 ? 2 : 8;
}

// Of the scale and the bias that follow a row's elements.
constexpr int TrailingBytes(Storage storage) {
  if (storage == Storage::kPlain || storage == Storage::kSeparate) return 0;
  return storage == Storage::kFused8 ? 8 : 4;
}

// The elements in a row of a table with so many columns.
constexpr int64_t WidthOf(Storage storage, int64_t columns) {
  return (columns - TrailingBytes(storage)) * (8 / BitsOf(storage));
}

}  // namespace kerf::lookup_op
