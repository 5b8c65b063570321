#include "server/runtime/graph_cache.h"

#include <atomic>
#include <future>
#include <latch>
#include <random>

#include "base/reason.h"
#include "base/status.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

struct FakeGraph final : LoadedGraph {
  bool IsUsable() const override { return usable; }

  mutable std::atomic<bool> usable = true;
};

// An upper-case name is another tenant's.
GraphKey Key(const std::string& name) {
  return {std::isupper(name[0]) != 0 ? "upper" : "lower", Digest::Of(name)};
}

absl::Status Get(GraphCache& cache, const std::string& name, MemoryUse memory = {}) {
  if (memory.empty()) memory[name] = 10;
  if (cache.Find(Key(name))) return absl::OkStatus();
  const auto load = [memory](const GraphCache::Admit& admit) -> absl::StatusOr<GraphCache::Handle> {
    KERF_RETURN_IF_ERROR(admit(memory));
    return std::make_shared<FakeGraph>();
  };
  return cache.LoadAndWait(Key(name), load, nullptr);
}

void GetAll(GraphCache& cache, std::string_view names) {
  for (const char name : names) EXPECT_THAT(Get(cache, {name}), IsOk());
}

std::string Held(const GraphCache& cache) {
  std::string names;
  for (const char name : std::string_view("abcdeABC")) {
    if (cache.StateOf(Key({name})).loaded) names += name;
  }
  return names;
}

TEST(GraphCacheTest, CallersShareOneLoadThatDelaysNoOtherAndOutlivesItsFirstCaller) {
  std::atomic<int> loads = 0;
  std::latch may_finish(1);
  GraphCache cache({100});
  const auto ask = [&](const Cancelled& cancelled) {
    const auto load = [&](const GraphCache::Admit& /*admit*/) {
      ++loads;
      may_finish.wait();
      return std::make_shared<FakeGraph>();
    };
    return cache.LoadAndWait(Key("slow"), load, cancelled);
  };
  EXPECT_TRUE(absl::IsCancelled(ask([] { return true; })));
  std::vector<std::future<absl::Status>> callers(8);
  for (auto& caller : callers) caller = std::async(std::launch::async, ask, nullptr);
  EXPECT_THAT(Get(cache, "other"), IsOk());
  EXPECT_FALSE(cache.StateOf(Key("slow")).loaded);
  may_finish.count_down();
  for (auto& caller : callers) EXPECT_THAT(caller.get(), IsOk());
  EXPECT_EQ(loads, 1);
}

TEST(GraphCacheTest, AFailureGoesToAllWaitersThatStayAndIsNotKept) {
  std::latch may_fail(1);
  GraphCache cache({100});
  const auto load = [&](const GraphCache::Admit& admit) -> GraphCache::Handle {
    EXPECT_THAT(admit({{"a", 50}}), IsOk());
    may_fail.wait();
    throw std::runtime_error("oh no");
  };
  std::vector<absl::Status> heard;
  const auto hear = [&](const auto& graph) { heard.push_back(graph.status()); };
  for (const bool leaves : {false, true, false})
    cache.Load(Key("a"), load, {[leaves] { return leaves; }, hear});
  cache.DropCancelledWaiters();
  may_fail.count_down();
  cache.WaitForLoads();
  EXPECT_THAT(heard, testing::ElementsAre(FailsWith("the call ended"), FailsWith("oh no"),
                                          FailsWith("oh no")));
  EXPECT_EQ(cache.totals().bytes, 0);
  EXPECT_THAT(Get(cache, "a"), IsOk());
}

TEST(GraphCacheTest, EvictsTheLeastRecentlyUsedOfAnyTenant) {
  GraphCache cache({30});
  GetAll(cache, "aBcad");
  EXPECT_EQ(Held(cache), "acd");
  EXPECT_THAT(Get(cache, "e", {{"e", 20}}), IsOk());
  EXPECT_EQ(Held(cache), "de");
  EXPECT_EQ(cache.totals().evictions, 3);
}

TEST(GraphCacheTest, ATenantOverItsOwnBudgetEvictsOnlyItsOwn) {
  GraphCache cache({100, {{"upper", 20}}});
  GetAll(cache, "aABC");
  EXPECT_EQ(Held(cache), "aBC");
  EXPECT_THAT(Get(cache, "A", {{"A", 21}}), FailsWith("of the 20 B for this tenant"));
  EXPECT_EQ(Held(cache), "aBC");
}

TEST(GraphCacheTest, KeepsWhatIsLeasedOrRunningAndSaysSo) {
  GraphCache cache({30});
  GraphCache::Lease lease = cache.TakeLease(Key("a"));
  GetAll(cache, "abc");
  const GraphCache::Handle running = cache.Find(Key("b"));
  const absl::Status refused = Get(cache, "d", {{"d", 15}});
  EXPECT_EQ(reason::Of(refused), reason::kNoRoom);
  EXPECT_THAT(refused,
              FailsWith("needs 15 B, and graphs that are leased or running take 20 B of the 30 B"));
  EXPECT_EQ(Held(cache), "abc");
  lease.reset();
  EXPECT_THAT(Get(cache, "d", {{"d", 15}}), IsOk());
  EXPECT_EQ(Held(cache), "bd");
}

TEST(GraphCacheTest, ALoadInProgressHasItsRoom) {
  std::latch admitted(1);
  std::latch may_finish(1);
  GraphCache cache({30});
  const auto load = [&](const GraphCache::Admit& admit) {
    EXPECT_THAT(admit({{"a", 25}}), IsOk());
    admitted.count_down();
    may_finish.wait();
    return std::make_shared<FakeGraph>();
  };
  cache.Load(Key("a"), load, {.done = [](const auto& /*graph*/) {}});
  admitted.wait();
  EXPECT_THAT(Get(cache, "b"), FailsWith("take 25 B of the 30 B"));
  may_finish.count_down();
}

TEST(GraphCacheTest, CountsSharedMemoryOnce) {
  GraphCache cache({30});
  for (const char* name : {"a", "b", "c"})
    EXPECT_THAT(Get(cache, name, {{"shared", 24}, {name, 2}}), IsOk());
  EXPECT_EQ(cache.totals().bytes, 30);
  EXPECT_EQ(cache.SharedBytes({{Key("a"), Key("absent")}}), 0);
  EXPECT_EQ(cache.SharedBytes({{Key("a"), Key("b"), Key("a")}}), 24 + 26);
  GetAll(cache, "d");
  EXPECT_EQ(Held(cache), "d");
  EXPECT_EQ(cache.totals().bytes, 10);
}

TEST(GraphCacheTest, AGraphThatIsLostKeepsItsRoomOnlyWhileItIsLeased) {
  GraphCache cache({20});
  const GraphCache::Lease lease = cache.TakeLease(Key("a"));
  GetAll(cache, "ab");
  for (const char* name : {"a", "b"})
    std::static_pointer_cast<const FakeGraph>(cache.Find(Key(name)))->usable = false;
  cache.DiscardUnusable();
  EXPECT_EQ(std::pair(Held(cache), cache.totals().bytes), std::pair(std::string(), 10L));
  EXPECT_THAT(Get(cache, "c", {{"c", 15}}), FailsWith("take 10 B"));
  GetAll(cache, "a");
  EXPECT_EQ(cache.totals().bytes, 10);
}

TEST(GraphCacheTest, StaysWithinItsBudgetUnderConcurrentUse) {
  GraphCache cache({60});
  const auto use = [&](int seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 200; ++i) {
      const std::string name = std::to_string(random() % 20);
      const GraphCache::Lease lease = i % 2 == 0 ? cache.TakeLease(Key(name)) : nullptr;
      const absl::Status got = Get(cache, name);
      EXPECT_TRUE(got.ok() || absl::IsResourceExhausted(got));
      EXPECT_TRUE(!got.ok() || !lease || cache.StateOf(Key(name)).loaded);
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
