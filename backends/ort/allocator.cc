#include "backends/ort/allocator.h"

#include <onnxruntime_cxx_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <memory>

#include "base/mutex.h"

namespace kerf::ort {
namespace {

// Each block starts with its size, padded to the alignment that the kernels want.
constexpr size_t kHeader = 64;
constexpr size_t kLarge = size_t{128} << 10;
constexpr size_t kMostKept = size_t{256} << 20;

thread_local AllocationLimit* current_limit = nullptr;

class LargeBlocks {
 public:
  static LargeBlocks& Get() {
    static auto* const kBlocks = new LargeBlocks;
    return *kBlocks;
  }

  // Sets `size` to that of the block. Null if there is no memory.
  void* Take(size_t& size) KERF_EXCLUDES(mutex_) {
    {
      const MutexLock lock(mutex_);
      if (const auto fit = kept_.lower_bound(size); fit != kept_.end() && fit->first / 2 < size) {
        kept_bytes_ -= size = fit->first;
        return kept_.extract(fit).mapped();
      }
    }
    // A run's limit is checked against its process's memory too, where kept blocks count.
    if (current_limit != nullptr) ShrinkTo(current_limit->headroom());
    void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) return nullptr;
    madvise(block, size, MADV_HUGEPAGE);  // Kernels stride over whole tensors, and miss the TLB.
    return block;
  }

  void Keep(void* block, size_t size) KERF_EXCLUDES(mutex_) {
    if (size > kMostKept) {
      munmap(block, size);
      return;
    }
    ShrinkTo(kMostKept - size);
    const MutexLock lock(mutex_);
    kept_.emplace(size, block);
    kept_bytes_ += size;
  }

  void ShrinkTo(size_t bytes) KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    while (kept_bytes_ > bytes) {
      const auto smallest = kept_.extract(kept_.begin());
      kept_bytes_ -= smallest.key();
      munmap(smallest.mapped(), smallest.key());
    }
  }

 private:
  Mutex mutex_;
  std::multimap<size_t, void*> kept_ KERF_GUARDED_BY(mutex_);
  size_t kept_bytes_ KERF_GUARDED_BY(mutex_) = 0;
};

struct Header {
  size_t wanted;
  size_t size;
  void* start;
};

// aligned_alloc passes by the C library's cache of small blocks, and takes several times as long.
void* TakeSmall(size_t size, void*& start) {
  size_t room = size + kHeader;
  void* block = start = std::malloc(room);
  return block == nullptr ? nullptr : std::align(kHeader, size, block, room);
}

void* Allocate(OrtAllocator* /*self*/, size_t wanted) {
  if (current_limit != nullptr) current_limit->Charge(wanted);
  if (wanted > SIZE_MAX / 2) throw std::bad_alloc();
  size_t size = (wanted + (2 * kHeader) - 1) / kHeader * kHeader;
  void* start = nullptr;
  void* block = size < kLarge ? TakeSmall(size, start) : LargeBlocks::Get().Take(size);
  if (block == nullptr) throw std::bad_alloc();
  new (block) Header{wanted, size, start};
  return static_cast<char*>(block) + kHeader;
}

void Free(OrtAllocator* /*self*/, void* data) {
  if (data == nullptr) return;
  void* block = static_cast<char*>(data) - kHeader;
  const Header header = *static_cast<Header*>(block);
  if (current_limit != nullptr) current_limit->Refund(header.wanted);
  if (header.size < kLarge) {
    std::free(header.start);
  } else {
    LargeBlocks::Get().Keep(block, header.size);
  }
}

const OrtMemoryInfo* Info(const OrtAllocator* /*self*/) {
  static const auto* const kCpu =
      new Ort::MemoryInfo(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
  return *kCpu;
}

}  // namespace

OrtAllocator* SharedAllocator() {
  static OrtAllocator allocator{.version = ORT_API_VERSION,
                                .Alloc = Allocate,
                                .Free = Free,
                                .Info = Info,
                                .Reserve = Allocate};
  return &allocator;
}

void ReleaseKeptBlocks() { LargeBlocks::Get().ShrinkTo(0); }

AllocationLimit::AllocationLimit(uint64_t max_bytes)
    : max_bytes_(max_bytes == 0 ? UINT64_MAX : max_bytes) {
  current_limit = this;
}

AllocationLimit::~AllocationLimit() { current_limit = nullptr; }

void AllocationLimit::Charge(uint64_t bytes) {
  was_reached_ = was_reached_ || bytes > max_bytes_ - held_;
  if (was_reached_) throw std::bad_alloc();
  held_ += bytes;
}

void AllocationLimit::Refund(uint64_t bytes) { held_ -= std::min(held_, bytes); }

}  // namespace kerf::ort
