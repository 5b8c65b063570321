#include "server/batching/block.h"

#include <algorithm>

namespace kerf {
namespace {

using Dims = std::span<const int64_t>;

// Calls `copy` with the offsets in the two tensors and the size of each piece that is whole in
// both.
template <typename Copy>
void ForEachPiece(DType dtype, Dims block, Dims from, Dims to, int64_t source, int64_t target,
                  const Copy& copy) {
  const auto is_whole_in = [&](Dims dims) {
    return std::ranges::equal(block.subspan(1), dims.subspan(1));
  };
  if (block.empty() || (is_whole_in(from) && is_whole_in(to))) {
    copy(source, target, ByteSize(dtype, block).value_or(0));
    return;
  }
  const int64_t source_stride = StrideOf(dtype, from, 0);
  const int64_t target_stride = StrideOf(dtype, to, 0);
  for (int64_t i = 0; i < block[0]; ++i) {
    ForEachPiece(dtype, block.subspan(1), from.subspan(1), to.subspan(1),
                 source + (i * source_stride), target + (i * target_stride), copy);
  }
}

}  // namespace

int64_t StrideOf(DType dtype, Dims dims, size_t axis) {
  return ByteSize(dtype, dims.subspan(axis + 1)).value_or(0);
}

void Block::CopyTo(char* target, Dims target_dims) const {
  if (std::ranges::count(dims, 0) > 0) return;
  ForEachPiece(dtype, dims, whole_dims, target_dims, 0, 0,
               [&](int64_t from, int64_t to, int64_t size) {
                 std::copy_n(first + from, size, target + to);
               });
}

std::string Block::Packed() const {
  std::string bytes;
  if (std::ranges::count(dims, 0) > 0) return bytes;
  bytes.reserve(ByteSize(dtype, dims).value_or(0));
  ForEachPiece(
      dtype, dims, whole_dims, dims, 0, 0,
      [&](int64_t from, int64_t /*to*/, int64_t size) { bytes.append(first + from, size); });
  return bytes;
}

}  // namespace kerf
