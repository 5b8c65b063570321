#include "kernels/pooled_lookup.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <random>
#include <thread>

namespace kerf::kernels {
namespace {

using lookup_op::Bags;
using lookup_op::Pooling;
using lookup_op::Rest;
using lookup_op::Storage;
using Ints = std::vector<int64_t>;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Each tensor ends at a page that cannot be read.
class Tensors {
 public:
  Tensors() = default;
  Tensors(const Tensors&) = delete;
  Tensors& operator=(const Tensors&) = delete;
  ~Tensors() {
    for (const std::span<char> pages : mapped_) munmap(pages.data(), pages.size());
  }

  std::span<char> Room(size_t bytes) {
    constexpr size_t kPage = 4096;
    const size_t size = (bytes + kPage - 1) / kPage * kPage;
    auto* pages = static_cast<char*>(
        mmap(nullptr, size + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + size, kPage, PROT_NONE);
    mapped_.emplace_back(pages, size + kPage);
    return {pages + size - bytes, bytes};
  }

  template <typename T>
  TensorView Of(DType dtype, Ints dims, const std::vector<T>& elements) {
    const std::span<char> room = Room(elements.size() * sizeof(T));
    std::copy_n(reinterpret_cast<const char*>(elements.data()), room.size(), room.begin());
    return {"", dtype, dims_.emplace_back(std::move(dims)), {room.data(), room.size()}};
  }

  TensorView List(const Ints& numbers, bool wide = true) {
    return wide ? Of(DType::kInt64, {std::ssize(numbers)}, numbers)
                : Of(DType::kInt32, {std::ssize(numbers)},
                     std::vector<int32_t>(numbers.begin(), numbers.end()));
  }

  TensorView Shaped(TensorView tensor, Ints dims) {
    tensor.dims = dims_.emplace_back(std::move(dims));
    return tensor;
  }

 private:
  std::vector<std::span<char>> mapped_;
  std::deque<Ints> dims_;
};

// Runs the tasks from the back, on two threads.
class TestRuntime final : public Runtime {
 public:
  float* Allocate(size_t /*output*/, std::span<const int64_t> shape) override {
    dims.emplace_back(shape.begin(), shape.end());
    const std::span<char> room = tensors_.Room(ByteSize(DType::kFloat32, shape).value_or(0));
    std::ranges::fill(room, '\xFF');
    return results.emplace_back(reinterpret_cast<float*>(room.data()), room.size() / 4).data();
  }

  void ParallelFor(size_t count, void (*run)(void*, size_t), void* context) override {
    tasks += count;
    const auto run_half = [&](size_t parity) {
      for (size_t i = count; i-- > 0;) {
        if (i % 2 == parity) run(context, i);
      }
    };
    const std::jthread other(run_half, 0);
    run_half(1);
  }

  std::vector<Ints> dims;
  std::vector<std::span<float>> results;
  size_t tasks = 0;

 private:
  Tensors tensors_;
};

// A random lookup, and what a plain loop makes of it.
class Case {
 public:
  Case(uint64_t seed, int64_t most_bags) : random_(seed) {
    form_.storage = static_cast<Storage>(Below(5));
    form_.pooling = static_cast<Pooling>(Below(3));
    form_.bags = static_cast<Bags>(Below(4));
    form_.weighted = Below(2) == 0;
    form_.wraps = Below(2) == 0;
    form_.keeps_axis = Below(4) == 0;
    form_.empty_is_zero = Below(2) == 0;
    if (Below(4) == 0) form_.padding = Below(kRows);
    if (Below(4) == 0) form_.negative_padding = -1 - Below(kRows);
    if (form_.bags == Bags::kBounds) form_.rest = static_cast<Rest>(Below(3));
    DrawTable();
    DrawBags(Below(most_bags + 1));
  }

  const Lookup& lookup() const { return lookup_; }

  void Check(const Ints& dims, std::span<const float> result) const {
    const int64_t bags = std::ssize(bounds_) - 1;
    ASSERT_EQ(dims, form_.keeps_axis ? (Ints{bags, 1, width_}) : (Ints{bags, width_}));
    for (int64_t i = 0; i < bags * width_; ++i) {
      const auto expected = static_cast<float>(Expected(i / width_, i % width_));
      if (result[i] != expected) {
        ASSERT_NEAR(result[i], expected, 1e-3) << "bag " << i / width_ << ", column " << i % width_;
      }
    }
  }

 private:
  static constexpr int64_t kRows = 23;

  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  // Exact in float16.
  float Real() { return static_cast<float>(Below(513) - 256) / 128; }

  template <typename T>
  static void Append(T value, std::vector<char>& bytes) {
    bytes.resize(bytes.size() + sizeof(T));
    std::memcpy(bytes.data() + bytes.size() - sizeof(T), &value, sizeof(T));
  }

  void DrawTable() {
    const Storage storage = form_.storage;
    const int per_byte = 8 / BitsOf(storage);
    const int64_t columns = Below(3) == 0 ? (16 << Below(6)) / per_byte : 1 + Below(300 / per_byte);
    width_ = columns * per_byte;
    DType dtype = DType::kUInt8;
    if (storage == Storage::kPlain) dtype = Below(2) == 0 ? DType::kFloat32 : DType::kFloat16;
    std::vector<char> bytes;
    std::vector<char> scales;
    for (int64_t row = 0; row < kRows; ++row) {
      if (storage == Storage::kPlain) {
        DrawPlainRow(dtype, bytes);
      } else {
        DrawQuantizedRow(columns, bytes, storage == Storage::kSeparate ? scales : bytes);
      }
    }
    lookup_.table = tensors_.Of(dtype, {kRows, columns + TrailingBytes(storage)}, bytes);
    lookup_.scales = tensors_.Of(DType::kFloat32, {kRows, 2}, scales);
  }

  void DrawPlainRow(DType dtype, std::vector<char>& bytes) {
    for (int64_t i = 0; i < width_; ++i) {
      const float value = values_.emplace_back(Real());
      dtype == DType::kFloat32 ? Append(value, bytes) : Append(static_cast<_Float16>(value), bytes);
    }
  }

  void DrawQuantizedRow(int64_t columns, std::vector<char>& bytes, std::vector<char>& scales) {
    const int bits = BitsOf(form_.storage);
    const float scale = Real() / 64;
    const float bias = Real();
    for (int64_t i = 0; i < columns; ++i) {
      const auto byte = static_cast<uint8_t>(Below(256));
      Append(byte, bytes);
      for (int shift = 0; shift < 8; shift += bits)
        values_.push_back((scale * static_cast<float>((byte >> shift) % (1 << bits))) + bias);
    }
    for (const float number : {scale, bias})
      bits == 8 ? Append(number, scales) : Append(static_cast<_Float16>(number), scales);
  }

  void DrawBags(int64_t count) {
    const bool has_offsets = form_.bags == Bags::kStarts || form_.bags == Bags::kBounds;
    const int64_t fixed = Below(12);
    Ints lengths;
    bounds_ = {has_offsets ? Below(3) : 0};
    for (int64_t bag = 0; bag < count; ++bag) {
      lengths.push_back(form_.bags == Bags::kLastAxis ? fixed : std::max(Below(24) - 4, 0L));
      bounds_.push_back(bounds_.back() + lengths.back());
    }
    const int64_t size = bounds_.back() + (form_.bags == Bags::kBounds ? Below(3) : 0);
    const bool some_negative = form_.wraps && Below(2) == 0;
    for (int64_t i = 0; i < size; ++i) {
      indices_.push_back(Below(kRows) - (some_negative && Below(9) == 0 ? kRows : 0));
      weights_.push_back(form_.weighted ? Real() : 1);
    }
    lookup_.indices = tensors_.List(indices_, Below(2) == 0);
    lookup_.weights = tensors_.Of(DType::kFloat32, {size}, weights_);
    const Ints offsets(bounds_.begin(), bounds_.end() - (form_.bags == Bags::kStarts ? 1 : 0));
    lookup_.bags = tensors_.List(has_offsets ? offsets : lengths, Below(2) == 0);
    if (form_.bags != Bags::kLastAxis) return;
    lookup_.indices = tensors_.Shaped(lookup_.indices, {count, fixed});
    lookup_.weights = tensors_.Shaped(lookup_.weights, {count, fixed, 1});
  }

  double Expected(int64_t bag, int64_t column) const {
    const int64_t begin = bounds_[bag];
    const bool has_rest = bag + 2 == std::ssize(bounds_) && begin < bounds_.back();
    const int64_t end =
        has_rest && form_.rest == Rest::kPooled ? std::ssize(indices_) : bounds_[bag + 1];
    double sum = 0;
    double most = -HUGE_VAL;
    int count = 0;
    for (int64_t i = begin; i < end; ++i) {
      if (indices_[i] == form_.padding || indices_[i] == form_.negative_padding) continue;
      const double value = weights_[i] * values_[((indices_[i] + kRows) % kRows * width_) + column];
      sum += value;
      most = std::max(most, value);
      ++count;
    }
    double result = form_.pooling == Pooling::kMean ? sum / std::max(count, 1) : sum;
    if (form_.pooling == Pooling::kMax) result = count == 0 && form_.empty_is_zero ? 0 : most;
    if (!has_rest || form_.rest != Rest::kCounted) return result;
    return result * static_cast<double>(end - begin) /
           static_cast<double>(std::ssize(indices_) - begin);
  }

  std::mt19937_64 random_;
  Tensors tensors_;
  Lookup lookup_;
  lookup_op::Form& form_ = lookup_.form;
  int64_t width_ = 0;
  std::vector<float> values_;
  Ints bounds_;
  Ints indices_;
  std::vector<float> weights_;
};

class PooledLookupTest : public testing::TestWithParam<Target> {
 protected:
  // Row r is {r, 10 r}.
  Lookup Small(Bags bags, const Ints& indices, const Ints& divisions) {
    return {{.bags = bags, .wraps = false},
            "ads",
            tensors_.Of<float>(DType::kFloat32, {4, 2}, {0, 0, 1, 10, 2, 20, 3, 30}),
            tensors_.List(indices),
            tensors_.List(divisions)};
  }

  static std::vector<float> Pooled(const Lookup& lookup) {
    TestRuntime runtime;
    PoolLookups({&lookup, 1}, runtime, GetParam());
    return {runtime.results[0].begin(), runtime.results[0].end()};
  }

  static void ExpectRefused(const Lookup& lookup, const std::string& words) {
    EXPECT_THAT([&] { Pooled(lookup); }, ThrowsMessage<BadLookup>(HasSubstr("ads: " + words)));
  }

  Tensors tensors_;
};

TEST_P(PooledLookupTest, EqualsAPlainLoop) {
  for (uint64_t seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Case drawn(seed, /*most_bags=*/6);
    TestRuntime runtime;
    PoolLookups({&drawn.lookup(), 1}, runtime, GetParam());
    drawn.Check(runtime.dims[0], runtime.results[0]);
  }
}

TEST_P(PooledLookupTest, SharesManyTablesAmongThreads) {
  std::deque<Case> cases;
  std::vector<Lookup> lookups;
  lookups.reserve(26);
  for (uint64_t seed = 0; seed < 26; ++seed)
    lookups.push_back(cases.emplace_back(seed, /*most_bags=*/300).lookup());
  TestRuntime runtime;
  PoolLookups(lookups, runtime, GetParam());
  EXPECT_GT(runtime.tasks, lookups.size());
  for (size_t i = 0; i < cases.size(); ++i) cases[i].Check(runtime.dims[i], runtime.results[i]);
}

TEST_P(PooledLookupTest, TakesABagOfAnySize) {
  EXPECT_THAT(Pooled(Small(Bags::kLengths, Ints(100'001, 2), {100'000, 1})),
              testing::ElementsAre(2e5, 2e6, 2, 20));
}

TEST_P(PooledLookupTest, BroadcastsWeightsAndIndicesAgainstEachOther) {
  const auto pooled = [&](const Ints& index_dims, const Ints& indices, const Ints& weight_dims,
                          const std::vector<float>& weights) {
    Lookup lookup = Small(Bags::kLastAxis, indices, {});
    lookup.form.weighted = true;
    lookup.indices = tensors_.Shaped(lookup.indices, index_dims);
    lookup.weights = tensors_.Of(DType::kFloat32, weight_dims, weights);
    return Pooled(lookup);
  };
  using testing::ElementsAre;
  EXPECT_THAT(pooled({2, 2}, {1, 2, 3, 1}, {2, 1}, {1, 100}), ElementsAre(201, 2010, 103, 1030));
  EXPECT_THAT(pooled({2, 2}, {1, 2, 3, 1}, {2, 1, 1}, {1, 100}), ElementsAre(3, 30, 400, 4000));
  EXPECT_THAT(pooled({2, 2}, {1, 2, 3, 1}, {}, {2}), ElementsAre(6, 60, 8, 80));
  EXPECT_THAT(pooled({1, 2}, {1, 2}, {2, 2, 1}, {1, 2, 3, 4}), ElementsAre(5, 50, 11, 110));
  EXPECT_THAT(pooled({2, 1}, {1, 2}, {1, 2, 1}, {3, 4}), ElementsAre(7, 70, 14, 140));
  EXPECT_THROW(pooled({1, 2}, {1, 2}, {1, 3, 1}, {1, 2, 3}), BadLookup);
  EXPECT_THROW(pooled({1, 2}, {1, 2}, {1, 2, 2}, {1, 2, 3, 4}), BadLookup);
}

TEST_P(PooledLookupTest, WidensEveryFloat16) {
  std::vector<uint16_t> all(1 << 16);
  std::ranges::generate(all, [next = 0]() mutable { return next++; });
  Lookup lookup = Small(Bags::kLengths, {0}, {1});
  lookup.table = tensors_.Of(DType::kFloat16, {1, 1 << 16}, all);
  const std::vector<float> wide = Pooled(lookup);
  for (const uint16_t bits : all) {
    ASSERT_THAT(wide[bits], testing::NanSensitiveFloatEq(std::bit_cast<_Float16>(bits))) << bits;
  }
}

TEST_P(PooledLookupTest, NamesWhatIsWrong) {
  ExpectRefused(Small(Bags::kLengths, {1, 4}, {2}),
                "index 4 at position 1 is outside its table of 4 rows");
  ExpectRefused(Small(Bags::kLengths, {-1, 0}, {2}), "index -1 at position 0");
  ExpectRefused(Small(Bags::kLengths, {INT64_MIN}, {1}), "index -9223372036854775808");
  ExpectRefused(Small(Bags::kLengths, {1, 2}, {3, -1}),
                "length 3 of bag 0 is more than the 2 indices left");
  ExpectRefused(Small(Bags::kLengths, {1, 2}, {1, INT64_MAX}),
                "length 9223372036854775807 of bag 1");
  ExpectRefused(Small(Bags::kLengths, {1, 2}, {-1, 3}), "length -1 of bag 0 is negative");
  ExpectRefused(Small(Bags::kLengths, {1, 2}, {1}),
                "the lengths add up to 1, but there are 2 indices");
  ExpectRefused(Small(Bags::kStarts, {1, 2}, {0, 2, 1}), "offset 1 of bag 2 is not from 2 to 2");
  ExpectRefused(Small(Bags::kStarts, {1, 2}, {-1}), "offset -1 of bag 0");
  ExpectRefused(Small(Bags::kBounds, {1, 2}, {0, 3}), "offset 3 of bag 1 is not from 0 to 2");
  ExpectRefused(Small(Bags::kBounds, {}, {}), "it has no offset");

  Lookup lookup = Small(Bags::kLengths, {-5}, {1});
  lookup.form.wraps = true;
  ExpectRefused(lookup, "index -5");
  lookup.form.weighted = true;
  lookup.weights = tensors_.Of<float>(DType::kFloat32, {2}, {1, 2});
  ExpectRefused(lookup, "there are 2 weights for 1 indices");
  lookup.form.storage = Storage::kFused8;
  ExpectRefused(lookup, "its table cannot be float32[4,2]");
  lookup.table = tensors_.Of<char>(DType::kUInt8, {1, 7}, std::vector<char>(7));
  ExpectRefused(lookup, "its table cannot be uint8[1,7]");
}

TEST_P(PooledLookupTest, NamesTheFirstBadIndexWhicheverThreadFindsOne) {
  Ints indices(50'000, 1);
  indices[12'345] = 7;
  indices[40'000] = 9;
  ExpectRefused(Small(Bags::kLengths, indices, Ints(5'000, 10)), "index 7 at position 12345");
}

INSTANTIATE_TEST_SUITE_P(EachTargetOfThisCpu, PooledLookupTest,
                         testing::ValuesIn(Targets().begin(), Targets().end()),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace kerf::kernels
