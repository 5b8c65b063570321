#include "kernels/pool_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <vector>

// Highway includes this file again for each target. These three are x86-64's levels 4, 3 and 1.
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2)
#define HWY_DISABLE_PCLMUL_AES
#define HWY_IS_DEBUG_BUILD 0
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool_rows.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kerf::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using lookup_op::Pooling;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
// Half of the registers hold sums.
constexpr int kMostVectors = HWY_TARGET == HWY_AVX3 ? 16 : 8;
constexpr int64_t kCacheLine = 64;
// About as many as a core can wait for at once.
constexpr int64_t kLinesAhead = 32;

constexpr int BitsOf(Element element) {
  constexpr std::array kBits = {32, 16, 8, 4, 2};
  return kBits[static_cast<int>(element)];
}

// Without the instruction, Highway takes infinities for large numbers.
HWY_INLINE Vector Widen(hn::Vec<hn::Rebind<uint16_t, Floats>> bits) {
  const Floats floats;
  const Vector wide =
      hn::PromoteTo(floats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
#if HWY_TARGET == HWY_SSE2
  const Vector infinity = hn::Inf(floats);
  return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(floats, 0x1p16F)), hn::Or(wide, infinity),
                        wide);
#else
  return wide;
#endif
}

// The elements that start at `from`, without their scale and bias.
template <Element kElement>
HWY_INLINE Vector Load(const char* from) {
  const Floats floats;
  const hn::RebindToSigned<Floats> integers;
  if constexpr (kElement == Element::kFloat32) {
    return hn::LoadU(floats, reinterpret_cast<const float*>(from));
  } else if constexpr (kElement == Element::kFloat16) {
    return Widen(
        hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(from)));
  } else if constexpr (kElement == Element::kUInt8) {
    const auto bytes =
        hn::LoadU(hn::Rebind<uint8_t, Floats>(), reinterpret_cast<const uint8_t*>(from));
    return hn::ConvertTo(floats, hn::PromoteTo(integers, bytes));
  } else {
    // Each lane takes the word that has its bits, and shifts them down.
    constexpr int kBits = BitsOf(kElement);
    std::array<int32_t, 2> words = {};
    std::memcpy(words.data(), from, kLanes * kBits / 8);
    const auto places = hn::Mul(hn::Iota(integers, 0), hn::Set(integers, kBits));
    auto word = hn::Set(integers, words[0]);
    if constexpr (kLanes * kBits > 32) {
      word =
          hn::IfThenElse(hn::Lt(places, hn::Set(integers, 32)), word, hn::Set(integers, words[1]));
    }
    const auto shifted = hn::Shr(word, hn::And(places, hn::Set(integers, 31)));
    return hn::ConvertTo(floats, hn::And(shifted, hn::Set(integers, (1 << kBits) - 1)));
  }
}

// Only the first `count`, since a table may end there.
template <Element kElement>
HWY_INLINE Vector LoadFirst(const char* from, int64_t count) {
  if constexpr (kElement == Element::kFloat32) {
    return hn::LoadN(Floats(), reinterpret_cast<const float*>(from), count);
  } else if constexpr (kElement == Element::kFloat16) {
    return Widen(
        hn::LoadN(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(from), count));
  } else {
    const hn::Rebind<uint8_t, Floats> bytes;
    std::array<uint8_t, kLanes> copy;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    hn::StoreU(
        hn::LoadN(bytes, reinterpret_cast<const uint8_t*>(from), count * BitsOf(kElement) / 8),
        bytes, copy.data());
    return Load<kElement>(reinterpret_cast<const char*>(copy.data()));
  }
}

// What makes a row's stored elements its weighted ones.
struct Scaling {
  float scale;
  float bias;
};

template <Element kElement>
HWY_INLINE Scaling ScalingOf(const Table& table, int64_t row, float weight) {
  std::array<float, 2> pair = {};
  if constexpr (BitsOf(kElement) > 8) {
    return {weight, 0};
  } else if constexpr (kElement == Element::kUInt8) {
    std::memcpy(pair.data(), table.scales + (row * table.scales_stride), sizeof(pair));
  } else {
    const hn::FixedTag<hwy::float16_t, 2> halves;
    const hn::FixedTag<float, 2> floats;
    const auto bytes =
        hn::LoadU(hn::FixedTag<uint8_t, 4>(),
                  reinterpret_cast<const uint8_t*>(table.scales + (row * table.scales_stride)));
    hn::StoreU(hn::PromoteTo(floats, hn::BitCast(halves, bytes)), floats, pair.data());
  }
  return {weight * pair[0], weight * pair[1]};
}

// Fetches whole rows a fixed number ahead, across the bags' ends. A row may start anywhere in a
// cache line. Each instruction here counts: the fewer a row takes, the more rows a core has under
// way.
template <int64_t kOwnBytes>
class Prefetcher {
 public:
  // `column` is the first of the pass, whose columns have `kOwnBytes`.
  Prefetcher(const Table& table, const Chunk& chunk, int64_t column)
      : table_(table),
        ahead_(std::clamp<int64_t>(kLinesAhead * kCacheLine / std::max(table.row_bytes, kCacheLine),
                                   2, kMostAhead)),
        rows_(chunk.rows + ahead_),
        has_more_(column == 0 && (table.row_bytes > kFetched + kCacheLine ||
                                  table.scales_stride != table.row_bytes)) {}

  HWY_INLINE void FetchFirst() const {
    for (int64_t at = -ahead_; at < 0; ++at) FetchAheadOf(at);
  }

  HWY_INLINE void FetchAheadOf(int64_t at) const {
    const auto row = static_cast<uintptr_t>(rows_[at]);
    const uintptr_t start = row * table_.row_bytes;
    HWY_UNROLL(16)
    for (int64_t i = 0; i <= kFetched; i += kCacheLine) Fetch(table_.data, start + i);
    Fetch(table_.data, start + table_.row_bytes - 1);
    if (HWY_LIKELY(!has_more_)) return;
    for (int64_t i = kFetched + kCacheLine; i < table_.row_bytes; i += kCacheLine)
      Fetch(table_.data, start + i);
    Fetch(table_.scales, row * table_.scales_stride);
  }

 private:
  static constexpr int64_t kFetched = std::max<int64_t>(kOwnBytes - 1, 0) / kCacheLine * kCacheLine;

  // The row has not been checked, and any address may be fetched.
  static HWY_INLINE void Fetch(const char* base, uintptr_t offset) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(base) + offset));
  }

  const Table table_;
  const int64_t ahead_;
  const int64_t* rows_;
  const bool has_more_;
};

// So many vectors' worth of a bag's columns, in registers. With 0 it is the columns of less than
// one vector that end a row.
template <Element kElement, bool kMax, int kVectors>
class Pool {
 public:
  explicit HWY_INLINE Pool(int64_t columns_left) : columns_left_(columns_left) {
    HWY_UNROLL(16)
    for (Vector& total : totals_)
      total = hn::Set(Floats(), kMax ? -std::numeric_limits<float>::infinity() : 0);
  }

  HWY_INLINE void Add(const char* from, Scaling scaling) {
    const Vector scale = hn::Set(Floats(), scaling.scale);
    HWY_UNROLL(16)
    for (Vector& total : totals_) {
      const Vector stored =
          kVectors == 0 ? LoadFirst<kElement>(from, columns_left_) : Load<kElement>(from);
      total = kMax ? hn::Max(hn::MulAdd(stored, scale, hn::Set(Floats(), scaling.bias)), total)
                   : hn::MulAdd(stored, scale, total);
      from += kLanes * BitsOf(kElement) / 8;
    }
    // All columns have the same biases, so those are added once.
    if constexpr (!kMax && BitsOf(kElement) <= 8) biases_ += scaling.bias;
  }

  HWY_INLINE void Store(float factor, float* out) const {
    HWY_UNROLL(16)
    for (const Vector& total : totals_) {
      const Vector result =
          hn::Mul(hn::Add(total, hn::Set(Floats(), biases_)), hn::Set(Floats(), factor));
      if constexpr (kVectors == 0) {
        hn::StoreN(result, Floats(), out, columns_left_);
      } else {
        hn::StoreU(result, Floats(), out);
      }
      out += kLanes;
    }
  }

 private:
  std::array<Vector, std::max(kVectors, 1)> totals_;
  float biases_ = 0;
  int64_t columns_left_;
};

// The pass over the first columns fetches the rows, and later ones find them in the cache. The
// arguments are copies, which no store can change.
template <Element kElement, bool kMax, int kVectors>
HWY_NOINLINE bool PoolColumns(const Table table, const Chunk chunk, int64_t column) {
  const Prefetcher<kVectors * kLanes * BitsOf(kElement) / 8> prefetcher(table, chunk, column);
  if (column == 0) prefetcher.FetchFirst();
  const char* columns = table.data + (column * BitsOf(kElement) / 8);
  float* out = chunk.out + column;
  int64_t at = 0;
  for (const int64_t end : chunk.ends) {
    const auto count = static_cast<float>(std::max<int64_t>(end - at, 1));
    Pool<kElement, kMax, kVectors> pool(table.width - column);
    for (; at < end; ++at) {
      prefetcher.FetchAheadOf(at);
      const int64_t row = chunk.rows[at];
      if (HWY_UNLIKELY(static_cast<uint64_t>(row) >= static_cast<uint64_t>(table.rows)))
        return false;
      const char* from = columns + (row * table.row_bytes);
      if (chunk.weights == nullptr) {
        pool.Add(from, ScalingOf<kElement>(table, row, 1));
      } else {
        pool.Add(from, ScalingOf<kElement>(table, row, chunk.weights[at]));
      }
    }
    pool.Store(chunk.pooling == Pooling::kMean ? 1 / count : 1, out);
    out += table.width;
  }
  return true;
}

template <Element kElement, bool kMax, int kVectors = kMostVectors>
bool PoolFrom(const Table& table, const Chunk& chunk, int64_t column) {
  if constexpr (kVectors == 0) {
    return column == table.width || PoolColumns<kElement, kMax, 0>(table, chunk, column);
  } else {
    for (; column + (kVectors * kLanes) <= table.width; column += kVectors * kLanes) {
      if (!PoolColumns<kElement, kMax, kVectors>(table, chunk, column)) return false;
    }
    return PoolFrom<kElement, kMax, kVectors / 2>(table, chunk, column);
  }
}

template <Element kElement>
bool PoolElements(const Table& table, const Chunk& chunk) {
  if (chunk.pooling != Pooling::kMax) return PoolFrom<kElement, false>(table, chunk, 0);
  if (!PoolFrom<kElement, true>(table, chunk, 0)) return false;
  for (size_t bag = 0; bag < chunk.ends.size(); ++bag) {
    if (chunk.ends[bag] == (bag == 0 ? 0 : chunk.ends[bag - 1]))
      std::fill_n(chunk.out + (bag * table.width), table.width, chunk.if_empty);
  }
  return true;
}

bool PoolRows(const Table& table, const Chunk& chunk) {
  constexpr std::array kByElement = {PoolElements<Element::kFloat32>,
                                     PoolElements<Element::kFloat16>, PoolElements<Element::kUInt8>,
                                     PoolElements<Element::kUInt4>, PoolElements<Element::kUInt2>};
  return kByElement[static_cast<int>(table.element)](table, chunk);
}

}  // namespace
}  // namespace kerf::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::kernels {

// Highway's own dispatch would need its shared library, of which a host may have another release.
std::span<const Target> Targets() {
  static const auto* const kTargets = [] {
    auto* targets = new std::vector<Target>;
    if (__builtin_cpu_supports("x86-64-v4")) targets->push_back({"AVX512", N_AVX3::PoolRows});
    if (__builtin_cpu_supports("x86-64-v3")) targets->push_back({"AVX2", N_AVX2::PoolRows});
    targets->push_back({"SSE2", N_SSE2::PoolRows});
    return targets;
  }();
  return *kTargets;
}

}  // namespace kerf::kernels
#endif
