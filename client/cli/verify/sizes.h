#pragma once

#include <map>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/request.h"

namespace kerf::cli {

enum class Size : uint8_t { kSmallest, kMiddle, kLargest };

// Whether the input's name says that it marks which of another's elements count.
bool IsMask(std::string_view name);

// Chooses the inputs' dimensions for each size of trial. Inputs are indices into the net's tensors;
// any other tensor gets the dimensions that its bounds suggest.
class InputSizes {
 public:
  InputSizes(const Job& job, const v1::Explanation& net);

  // As the net has them, but with a shape for strings, and constant where only one size suits.
  const v1::TensorBounds& bounds(int input) const;

  // Makes `dims` the input's largest, and so those of like dimensions. False if they do not fit.
  bool Give(int input, const std::vector<int64_t>& dims);

  std::vector<int64_t> DimsOf(int input, Size size) const;

 private:
  using Axis = std::pair<int, int>;        // An input, and one of its dimensions.
  using DimKey = std::pair<int, int64_t>;  // Dimensions of one kind and bound vary together.
  // A decoder's mask covers the tokens of its cache and the new ones.
  enum class Length : uint8_t { kNew, kCached, kTotal };

  void ReadDeclarations(const Job& job, int input);
  void FindDecodersLengths(const OnnxFile& model);
  int64_t Largest(Axis axis) const;
  int64_t LargestOf(Length length) const;
  int64_t LengthAt(Length length, Size size) const;

  const v1::Explanation& net_;
  std::map<int, v1::TensorBounds> bounds_;
  std::map<int, std::vector<int64_t>> given_;
  std::map<DimKey, int64_t> like_given_;
  std::map<Axis, Length> lengths_;  // Empty unless it is a decoder with a cache.
  bool takes_one_token_ = false;
};

}  // namespace kerf::cli
