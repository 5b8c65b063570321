#include "server/graph_cache.h"

#include <atomic>
#include <future>
#include <latch>
#include <random>

#include "tests/unit/testing.h"

namespace kerf {
namespace {

using Memory = std::map<std::string, int64_t>;

absl::StatusOr<GraphCache::Handle> Get(GraphCache& cache, const std::string& key,
                                       Memory memory = {}) {
  if (memory.empty()) memory[key] = 10;
  if (GraphCache::Handle graph = cache.Find(Digest::Of(key))) return graph;
  return cache.GetOrBuild(
      Digest::Of(key), [memory] { return Resident{.memory = memory}; }, nullptr);
}

std::string Held(const GraphCache& cache) {
  std::string keys;
  for (const char key : std::string_view("abcde")) {
    if (cache.StateOf(Digest::Of({&key, 1})).compiled) keys += key;
  }
  return keys;
}

TEST(GraphCacheTest, CallersShareOneBuildThatDelaysNoOtherAndOutlivesItsFirstCaller) {
  std::atomic<int> builds = 0;
  std::latch may_finish(1);
  GraphCache cache(100);
  const auto ask = [&](const Cancelled& cancelled) {
    const auto build = [&] {
      ++builds;
      may_finish.wait();
      return Resident();
    };
    return cache.GetOrBuild(Digest::Of("slow"), build, cancelled);
  };
  EXPECT_TRUE(absl::IsCancelled(ask([] { return true; }).status()));
  std::vector<std::shared_future<absl::StatusOr<GraphCache::Handle>>> callers(8);
  for (auto& caller : callers) caller = std::async(std::launch::async, ask, nullptr);
  EXPECT_THAT(Get(cache, "other"), IsOk());
  EXPECT_FALSE(cache.StateOf(Digest::Of("slow")).compiled);
  may_finish.count_down();
  for (const auto& caller : callers) EXPECT_EQ(Must(caller.get()), Must(callers[0].get()));
  EXPECT_EQ(builds, 1);
}

TEST(GraphCacheTest, AFailureGoesToAllWaitersAndIsNotKept) {
  std::latch both_waiting(2);
  GraphCache cache(100);
  const auto ask = [&] {
    const auto build = [&]() -> Resident {
      both_waiting.wait();
      throw std::runtime_error("oh no");
    };
    return cache.GetOrBuild(Digest::Of("a"), build, [&, first = true]() mutable {
      if (std::exchange(first, false)) both_waiting.count_down();
      return false;
    });
  };
  auto other = std::async(std::launch::async, ask);
  EXPECT_THAT(ask(), FailsWith("oh no"));
  EXPECT_THAT(other.get(), FailsWith("oh no"));
  EXPECT_THAT(Get(cache, "a"), IsOk());
}

TEST(GraphCacheTest, EvictsTheLeastRecentlyUsed) {
  GraphCache cache(30);
  for (const char* key : {"a", "b", "c", "a", "d"}) Must(Get(cache, key));
  EXPECT_EQ(Held(cache), "acd");
  Must(Get(cache, "e", {{"e", 20}}));
  EXPECT_EQ(Held(cache), "de");
  EXPECT_EQ(cache.totals().evictions, 3);
}

TEST(GraphCacheTest, KeepsWhatIsLeasedOrRunningAndSaysSo) {
  GraphCache cache(30);
  GraphCache::Lease lease = cache.TakeLease(Digest::Of("a"));
  Must(Get(cache, "a"));
  const GraphCache::Handle running = Must(Get(cache, "b"));
  Must(Get(cache, "c"));
  const auto refused = Get(cache, "d", {{"d", 15}});
  EXPECT_TRUE(absl::IsResourceExhausted(refused.status()));
  EXPECT_THAT(refused,
              FailsWith("needs 15 B, and graphs that are leased or running take 20 B of the 30 B"));
  EXPECT_EQ(Held(cache), "abc");
  lease.reset();
  Must(Get(cache, "d", {{"d", 15}}));
  EXPECT_EQ(Held(cache), "bd");
}

TEST(GraphCacheTest, CountsSharedMemoryOnce) {
  GraphCache cache(30);
  for (const char* key : {"a", "b", "c"}) Must(Get(cache, key, {{"shared", 24}, {key, 2}}));
  EXPECT_EQ(cache.totals().bytes, 30);
  EXPECT_EQ(cache.SharedBytes({{Digest::Of("a"), Digest::Of("absent")}}), 0);
  EXPECT_EQ(cache.SharedBytes({{Digest::Of("a"), Digest::Of("b"), Digest::Of("a")}}), 24 + 26);
  Must(Get(cache, "d"));
  EXPECT_EQ(Held(cache), "d");
  EXPECT_EQ(cache.totals().bytes, 10);
}

TEST(GraphCacheTest, BuildsAgainWhatIsNoLongerIntact) {
  std::atomic<bool> intact = true;
  GraphCache cache(30);
  const auto build = [&] { return Resident{.is_intact = [&] { return intact.load(); }}; };
  const GraphCache::Handle first = Must(cache.GetOrBuild(Digest::Of("a"), build, nullptr));
  EXPECT_EQ(Must(Get(cache, "a")), first);
  intact = false;
  EXPECT_NE(Must(Get(cache, "a")), first);
}

TEST(GraphCacheTest, StaysWithinItsBudgetUnderConcurrentUse) {
  GraphCache cache(60);
  const auto use = [&](int seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 200; ++i) {
      const std::string key = std::to_string(random() % 20);
      const GraphCache::Lease lease = i % 2 == 0 ? cache.TakeLease(Digest::Of(key)) : nullptr;
      const absl::StatusOr<GraphCache::Handle> graph = Get(cache, key);
      EXPECT_TRUE(graph.ok() ? (*graph)->memory.contains(key)
                             : absl::IsResourceExhausted(graph.status()));
      EXPECT_TRUE(!graph.ok() || cache.StateOf(Digest::Of(key)).compiled);
      EXPECT_LE(cache.totals().bytes, 60);
    }
  };
  std::vector<std::future<void>> threads(8);
  for (int i = 0; i < 8; ++i) threads[i] = std::async(std::launch::async, use, i);
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(cache.totals().leases, 0);
  EXPECT_EQ(cache.totals().bytes, 10 * cache.totals().graphs);
}

}  // namespace
}  // namespace kerf
