#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace kerf {

// A box within a packed tensor that someone else owns.
struct Block {
  static Block Of(const TensorView& whole) {
    return {whole.dtype,
            {whole.dims.begin(), whole.dims.end()},
            std::span(whole.bytes).data(),
            whole.dims};
  }

  // Into a packed tensor of `target_dims`, with its first element at `target`.
  void CopyTo(char* target, std::span<const int64_t> target_dims) const;
  std::string Packed() const;

  DType dtype = DType::kFloat32;
  std::vector<int64_t> dims;
  const char* first = nullptr;
  std::span<const int64_t> whole_dims;
};

// The bytes from one entry of an axis to the next.
int64_t StrideOf(DType dtype, std::span<const int64_t> dims, size_t axis);

}  // namespace kerf
