#include "core/precision/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kerf::quantize {
namespace {

// A scale of 0 stands for weights that are all 0, or too small for any other.
int LevelOf(double number, float scale, int least, int most) {
  if (scale == 0) return 0;
  return static_cast<int>(std::clamp<double>(std::rint(number / scale), least, most));
}

}  // namespace

Matrix Matrix::Transposed() const {
  Matrix turned{columns, rows, std::vector<float>(elements.size())};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < columns; ++k)
      turned.elements[(k * rows) + i] = elements[(i * columns) + k];
  }
  return turned;
}

Scaled ByColumn(const Matrix& matrix, int most_level) {
  std::vector<float> scales(matrix.columns);
  for (int64_t i = 0; i < matrix.rows; ++i) {
    std::ranges::transform(matrix.row(i), scales, scales.begin(), [](float number, float most) {
      return std::max(std::abs(number), most);
    });
  }
  for (float& scale : scales) scale /= static_cast<float>(most_level);
  std::vector<int8_t> levels(matrix.elements.size());
  for (int64_t i = 0; i < matrix.rows; ++i) {
    std::ranges::transform(
        matrix.row(i), scales, levels.begin() + (i * matrix.columns),
        [&](float number, float scale) {
          return static_cast<int8_t>(LevelOf(number, scale, -most_level, most_level));
        });
  }
  return {Tensor::Of(DType::kInt8, {matrix.rows, matrix.columns}, levels),
          Tensor::Of(DType::kFloat32, {matrix.columns}, scales)};
}

Scaled InBlocks(const Matrix& matrix, int bits, int64_t block_size) {
  const int zero = 1 << (bits - 1);
  const int64_t blocks = (matrix.columns + block_size - 1) / block_size;
  const int64_t block_bytes = block_size * bits / 8;
  std::vector<uint8_t> levels(matrix.rows * blocks * block_bytes);
  std::vector<float> scales;
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t first = 0; first < matrix.columns; first += block_size) {
      const std::span block =
          matrix.row(i).subspan(first, std::min(block_size, matrix.columns - first));
      // There is one more level below zero than above, and the largest magnitude gets it.
      const float extreme = std::ranges::max(block, {}, [](float each) { return std::abs(each); });
      const float scale = extreme / static_cast<float>(-zero);
      uint8_t* out = &levels[scales.size() * block_bytes];
      scales.push_back(scale);
      for (int64_t k = 0; k < block_size; ++k) {
        const int level = k < std::ssize(block) ? LevelOf(block[k], scale, -zero, zero - 1) : 0;
        out[k * bits / 8] |= (zero + level) << (k * bits % 8);
      }
    }
  }
  return {Tensor::Of(DType::kUInt8, {matrix.rows, blocks, block_bytes}, levels),
          Tensor::Of(DType::kFloat32, {matrix.rows * blocks}, scales)};
}

Tensor ByRow(std::string_view elements, int64_t rows, int64_t columns) {
  constexpr int kMostLevel = 255;
  std::array<float, 2> scale_and_bias{};
  const int64_t row_bytes = columns + static_cast<int64_t>(sizeof(scale_and_bias));
  Tensor table{DType::kUInt8, {rows, row_bytes}, std::string(rows * row_bytes, '\0')};
  std::vector<float> row(columns);
  for (int64_t i = 0; i < rows; ++i) {
    std::memcpy(row.data(), &elements[i * columns * sizeof(float)], columns * sizeof(float));
    const auto [least, most] = std::ranges::minmax(row);
    scale_and_bias = {static_cast<float>((double{most} - least) / kMostLevel), least};
    char* out = &table.bytes[i * row_bytes];
    for (const double number : row)
      *out++ = static_cast<char>(LevelOf(number - least, scale_and_bias[0], 0, kMostLevel));
    std::memcpy(out, scale_and_bias.data(), sizeof(scale_and_bias));
  }
  return table;
}

}  // namespace kerf::quantize
