#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/lookup_op.h"

// The vector loops of a pooled lookup.
namespace kerf::kernels {

// Elements of 8 bits have a float32 scale and bias for each row, and smaller ones float16.
enum class Element : uint8_t { kFloat32, kFloat16, kUInt8, kUInt4, kUInt2 };

struct Table {
  Element element;
  int64_t rows;
  int64_t width;
  const char* data;
  int64_t row_bytes;
  // The first row's scale and bias, and how far it is to the next one's.
  const char* scales;
  int64_t scales_stride;
};

// The loops fetch rows this far ahead, and no further.
inline constexpr int64_t kMostAhead = 64;

// Some bags of one lookup.
struct Chunk {
  // Row numbers, followed by kMostAhead more, which may be any.
  const int64_t* rows;
  // Null, or one for each row.
  const float* weights;
  // Where in `rows` each bag ends. The first starts at 0.
  std::span<const int64_t> ends;
  lookup_op::Pooling pooling;
  float if_empty;
  // Gets a row for each bag.
  float* out;
};

// The loops for one instruction set.
struct Target {
  std::string_view name;
  // False if a row is not in the table. `out` is then incomplete.
  bool (*pool)(const Table& table, const Chunk& chunk);
};

// Those that this CPU has, the fastest first.
std::span<const Target> Targets();

}  // namespace kerf::kernels
