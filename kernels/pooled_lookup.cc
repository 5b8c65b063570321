#include "kernels/pooled_lookup.h"

#include <algorithm>
#include <array>
#include <exception>
#include <limits>
#include <ranges>

#include "kernels/bags.h"

namespace kerf::kernels {
namespace {

using lookup_op::Storage;

// A row counts as at least a cache line, which is what it costs to fetch.
constexpr int64_t kLeastRowBytes = 64;
// A task's rows stay in a core's own cache, for the passes over their later columns.
constexpr int64_t kTaskBytes = 128 << 10;
// Waking another thread takes as long as reading about half of this.
constexpr int64_t kLeastBytesToShare = 256 << 10;

// Memory on the stack, and from the heap once that is used up.
template <size_t kBytes>
class Scratch {
 public:
  std::pmr::memory_resource* memory() { return &memory_; }

 private:
  alignas(int64_t) std::array<std::byte, kBytes> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), kBytes,
                                              std::pmr::new_delete_resource()};
};

Element ElementOf(const Lookup& lookup) {
  const Storage storage = lookup.form.storage;
  const DType dtype = lookup.table.dtype;
  if (storage == Storage::kPlain && dtype == DType::kFloat32) return Element::kFloat32;
  if (storage == Storage::kPlain && dtype == DType::kFloat16) return Element::kFloat16;
  if (storage == Storage::kPlain || dtype != DType::kUInt8)
    throw BadLookup(lookup, "its table cannot be " + Describe(dtype, lookup.table.dims));
  if (storage == Storage::kFused4) return Element::kUInt4;
  return storage == Storage::kFused2 ? Element::kUInt2 : Element::kUInt8;
}

Table TableOf(const Lookup& lookup) {
  const Storage storage = lookup.form.storage;
  const Element element = ElementOf(lookup);
  const std::span<const int64_t> dims = lookup.table.dims;
  if (dims.size() != 2 || dims[1] < TrailingBytes(storage))
    throw BadLookup(lookup, "its table cannot be " + Describe(lookup.table.dtype, dims));
  const char* data = lookup.table.bytes.data();
  const int64_t row_bytes = dims[1] * (Info(lookup.table.dtype).bits / 8);
  Table table{element, dims[0], WidthOf(storage, dims[1]), data, row_bytes, data, row_bytes};
  if (storage == Storage::kSeparate) {
    const TensorView& scales = lookup.scales;
    if (scales.dtype != DType::kFloat32 ||
        !std::ranges::equal(scales.dims, std::array{dims[0], 2L}))
      throw BadLookup(lookup, "its scales cannot be " + Describe(scales.dtype, scales.dims));
    table.scales = scales.bytes.data();
    table.scales_stride = 2 * sizeof(float);
  } else if (table.rows > 0) {
    table.scales += row_bytes - TrailingBytes(storage);
  }
  return table;
}

// A lookup that has been checked, but for its indices.
struct Checked {
  const lookup_op::Form& form;
  Table table;
  BagLayout bags;
  float* out = nullptr;
};

// The bags of one lookup from `first` up to `end`.
struct Task {
  void Run(const Target& target) const {
    const Table& table = lookup->table;
    Scratch<(kTaskBytes / kLeastRowBytes * 12) + 4096> scratch;
    Members members(scratch.memory());
    const float if_empty = lookup->form.empty_is_zero ? 0 : -std::numeric_limits<float>::infinity();
    const auto pool = [&] {
      return target.pool(table, {members.rows, members.weights, members.ends, lookup->form.pooling,
                                 if_empty, lookup->out + (first * table.width)});
    };
    // Negative indices and bad ones are rare, and so found by trying.
    if (!lookup->bags.ListAsGiven(first, end, members) || !pool()) {
      lookup->bags.ListOneByOne(first, end, table.rows, members);
      pool();
    }
    if (end < lookup->bags.count() || lookup->form.rest != lookup_op::Rest::kCounted) return;
    for (float& mean : std::span(lookup->out + ((end - 1) * table.width), table.width))
      mean *= lookup->bags.LastFactor();
  }

  const Checked* lookup;
  int64_t first;
  int64_t end;
  std::exception_ptr failure;
};

// Returns about how many bytes they read and write.
int64_t AddTasks(const Checked& lookup, std::pmr::vector<Task>& tasks) {
  const BagLayout& bags = lookup.bags;
  const int64_t row_bytes = std::max(lookup.table.row_bytes, kLeastRowBytes);
  const int64_t most_rows = kTaskBytes / row_bytes;
  // A bag's result counts as one more row.
  const auto rows_between = [&](int64_t first, int64_t end) {
    return bags.start(end) - bags.start(first) + end - first;
  };
  for (int64_t first = 0; first < bags.count(); first = tasks.back().end) {
    const auto more = std::views::iota(first + 1, bags.count());
    const auto fits = [&](int64_t last) { return rows_between(first, last + 1) <= most_rows; };
    const auto end = std::ranges::partition_point(more, fits);
    tasks.push_back({&lookup, first, end == more.end() ? bags.count() : *end});
  }
  return rows_between(0, bags.count()) * row_bytes;
}

void RunInParallel(std::span<Task> tasks, Runtime& runtime, const Target& target) {
  auto run = [&](size_t i) noexcept {
    try {
      tasks[i].Run(target);
    } catch (...) {
      tasks[i].failure = std::current_exception();
    }
  };
  runtime.ParallelFor(
      tasks.size(), [](void* context, size_t i) { (*static_cast<decltype(run)*>(context))(i); },
      &run);
  for (const Task& task : tasks) {
    if (task.failure) std::rethrow_exception(task.failure);
  }
}

}  // namespace

void PoolLookups(std::span<const Lookup> lookups, Runtime& runtime, const Target& target) {
  Scratch<16 << 10> scratch;
  std::pmr::vector<Checked> all(scratch.memory());
  all.reserve(lookups.size());
  std::pmr::vector<Task> tasks(scratch.memory());
  tasks.reserve(lookups.size());
  Numbers dims(scratch.memory());
  int64_t bytes = 0;
  for (const Lookup& lookup : lookups) {
    const Table table = TableOf(lookup);
    Checked& checked = all.emplace_back(lookup.form, table, BagLayout(lookup, scratch.memory()));
    dims.assign(checked.bags.dims().begin(), checked.bags.dims().end());
    dims.push_back(checked.table.width);
    checked.out = runtime.Allocate(all.size() - 1, dims);
    if (checked.table.width > 0) bytes += AddTasks(checked, tasks);
  }
  if (bytes >= kLeastBytesToShare) {
    RunInParallel(tasks, runtime, target);
    return;
  }
  for (const Task& task : tasks) task.Run(target);
}

}  // namespace kerf::kernels
