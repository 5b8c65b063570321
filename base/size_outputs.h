#pragma once

#include <string>
#include <string_view>

// ONNXIFI cannot return a shape, so Caffe2 gives every output of an Onnxifi op the size of its
// bounds. The op therefore lists extra int64 outputs under these names, our libraries fill them in,
// and stock Slice and Reshape ops use them to cut each real output to size.
namespace kerf::size_outputs {

// No tensor of a partition has a name that starts with this.
inline constexpr std::string_view kPrefix = "kerf.";

// [0], for Slice's starts.
inline constexpr std::string_view kZero = "kerf.zero";

// These are followed by the name of the output that they describe.
inline constexpr std::string_view kRows = "kerf.rows.";    // [its first dimension]
inline constexpr std::string_view kCount = "kerf.count.";  // [its number of elements]
inline constexpr std::string_view kShape = "kerf.shape.";  // All its dimensions.

// An input that is one of Payload::lent, followed by that weight's name.
inline constexpr std::string_view kLentPrefix = "kerf.table.";

inline std::string Name(std::string_view kind, std::string_view output) {
  return std::string(kind).append(output);
}

}  // namespace kerf::size_outputs
