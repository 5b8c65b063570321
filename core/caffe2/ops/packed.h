#pragma once

#include <string_view>

#include "core/ir/graph.h"

// FbGemmPack rounds a matrix to float16, and lays it out for FbFCPacked in a blob that is no
// tensor. The graph has it as that float16 matrix.
namespace kerf::caffe2_ops {

inline bool IsPacking(std::string_view op) {
  return op == "FbGemmPack" || op == "FbGemmPackTranspose";
}
inline bool IsPackedFC(const Node& node) { return node.op == "FbFCPacked"; }

// The argument by which the importer says that an FbFCPacked reads a matrix as FCTransposed does.
inline constexpr std::string_view kTransposedArgument = "kerf_transposed";

}  // namespace kerf::caffe2_ops
