#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ir/tensor.h"

// Rounds float32 weights to the nearest level. Equal weights give equal bytes on every CPU.
namespace kerf::quantize {

// Finite numbers, row after row.
struct Matrix {
  Matrix Transposed() const;
  std::span<const float> row(int64_t index) const {
    return std::span(elements).subspan(index * columns, columns);
  }

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> elements;
};

struct Scaled {
  Tensor levels;
  Tensor scales;
};

// For int8 from -`most_level` to `most_level`, with a scale for each column.
Scaled ByColumn(const Matrix& matrix, int most_level);

// As MatMulNBits reads them: each row in blocks, with 4 or 8 `bits` and a scale for each block.
Scaled InBlocks(const Matrix& matrix, int bits, int64_t block_size);

// As lookup_op::Storage::kFused8. It reads `elements` in place, since a table can fill the memory.
Tensor ByRow(std::string_view elements, int64_t rows, int64_t columns);

}  // namespace kerf::quantize
