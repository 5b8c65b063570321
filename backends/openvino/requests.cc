#include "backends/openvino/requests.h"

#include <set>

#include "base/mutex.h"

namespace kerf::openvino {

// The models that have run since they last freed their buffers.
struct Requests::Holders {
  static Holders& Get() {
    static auto* const kHolders = new Holders;
    return *kHolders;
  }

  void FreeIdle() KERF_REQUIRES(mutex) {
    constexpr std::chrono::seconds kLongestIdle(1);
    if (since_freed.elapsed() < kLongestIdle) return;
    since_freed = {};
    std::erase_if(all, [&](Requests* holder) {
      if (holder->leases_ > 0 || holder->since_used_.elapsed() < kLongestIdle) return false;
      holder->idle_.clear();
      holder->model_.release_memory();
      return true;
    });
  }

  Mutex mutex;
  std::set<Requests*> all KERF_GUARDED_BY(mutex);
  Stopwatch since_freed KERF_GUARDED_BY(mutex);
};

Requests::~Requests() {
  Holders& holders = Holders::Get();
  const MutexLock lock(holders.mutex);
  holders.all.erase(this);
}

Requests::Lease Requests::Take() {
  Holders& holders = Holders::Get();
  const MutexLock lock(holders.mutex);
  since_used_ = {};
  holders.FreeIdle();
  holders.all.insert(this);
  if (idle_.empty())
    idle_.push_back(std::make_unique<ov::InferRequest>(model_.create_infer_request()));
  Lease lease(idle_.back().release(), [this, &holders](ov::InferRequest* request) {
    const MutexLock again(holders.mutex);
    idle_.emplace_back(request);
    --leases_;
    since_used_ = {};
  });
  idle_.pop_back();
  ++leases_;
  return lease;
}

}  // namespace kerf::openvino
