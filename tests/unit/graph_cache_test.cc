#include "server/graph_cache.h"

#include <atomic>
#include <future>
#include <latch>

#include "tests/unit/testing.h"

namespace kerf {
namespace {

class EmptyGraph final : public CompiledGraph {
 public:
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const TensorView> /*inputs*/) const override {
    return std::vector<Tensor>();
  }
};

absl::StatusOr<GraphCache::Handle> Build() { return std::make_shared<EmptyGraph>(); }

TEST(GraphCacheTest, ConcurrentCallersShareOneBuildThatDelaysNoOther) {
  constexpr int kCallers = 8;
  GraphCache cache;
  std::atomic<int> builds = 0;
  std::latch all_asking(kCallers + 1);
  std::latch may_finish(1);
  const auto ask = [&] {
    all_asking.count_down();
    return Must(cache.GetOrBuild(Digest::Of("slow"), [&] {
      if (++builds == 1) all_asking.count_down();
      may_finish.wait();
      return Build();
    }));
  };
  std::vector<std::shared_future<GraphCache::Handle>> callers(kCallers);
  for (auto& caller : callers) caller = std::async(std::launch::async, ask);
  all_asking.wait();
  const GraphCache::Handle other = Must(cache.GetOrBuild(Digest::Of("other"), Build));
  EXPECT_FALSE(cache.StateOf(Digest::Of("slow")).compiled);
  may_finish.count_down();
  for (const auto& caller : callers) EXPECT_EQ(caller.get(), callers[0].get());
  EXPECT_NE(callers[0].get(), other);
  EXPECT_EQ(builds, 1);
}

TEST(GraphCacheTest, AFailureIsNotKept) {
  GraphCache cache;
  const Digest key = Digest::Of("key");
  EXPECT_THAT(cache.GetOrBuild(key, [] { return absl::InternalError("no"); }), FailsWith("no"));
  EXPECT_THAT(cache.GetOrBuild(key, []() -> GraphCache::Handle { throw std::runtime_error("oh"); }),
              FailsWith("oh"));
  EXPECT_THAT(cache.GetOrBuild(key, Build), IsOk());
  EXPECT_EQ(cache.CompiledCount(), 1);
}

TEST(GraphCacheTest, CountsLeasesWhileTheyLive) {
  GraphCache cache;
  const Digest key = Digest::Of("key");
  GraphCache::Lease first = cache.TakeLease(key);
  const GraphCache::Lease second = cache.TakeLease(key);
  EXPECT_EQ(cache.StateOf(key).leases, 2);
  first.reset();
  EXPECT_EQ(cache.LeaseCount(), 1);
}

}  // namespace
}  // namespace kerf
