#include <future>
#include <list>
#include <numeric>
#include <random>
#include <thread>

#include "server/scheduling/scheduler.h"
#include "server/scheduling/semaphore.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

using testing::ElementsAre;

TEST(SemaphoreTest, WaitersEnterInTurnAndTheRestAreRefused) {
  Semaphore semaphore("compiles", 1, {3});
  Semaphore::Permit holder = Must(semaphore.Acquire("a", nullptr));
  std::vector<int> order;
  std::vector<std::future<void>> waiters;
  for (int i = 0; i < 3; ++i) {
    waiters.push_back(std::async(std::launch::async, [&, i] {
      const Semaphore::Permit permit = Must(semaphore.Acquire("a", nullptr));
      order.push_back(i);
    }));
    while (semaphore.waiting() <= i) std::this_thread::yield();
  }
  EXPECT_THAT(semaphore.Acquire("a", nullptr),
              FailsWith("1 are in progress (limits.compiles) and 3 are waiting"));
  EXPECT_THAT(semaphore.Acquire("another tenant", nullptr), IsOk());
  holder.reset();
  for (auto& waiter : waiters) waiter.get();
  EXPECT_THAT(order, ElementsAre(0, 1, 2));
}

TEST(SemaphoreTest, AWaiterThatGivesUpLeavesTheQueue) {
  Semaphore semaphore("compiles", 1, {1});
  const Semaphore::Permit holder = Must(semaphore.Acquire("", nullptr));
  EXPECT_TRUE(absl::IsCancelled(semaphore.Acquire("", [] { return true; }).status()));
  EXPECT_EQ(semaphore.waiting(), 0);
}

// A job is named by its tenant and its graph, a letter each.
class Jobs {
 public:
  Jobs(int64_t slots, TenantLimit queue) : scheduler(slots, std::move(queue)) {}
  ~Jobs() {
    while (!running.empty()) FinishOldest();
  }
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;

  void Add(const std::string& name, int count = 1, bool exclusive = false,
           const Cancelled& cancelled = nullptr) {
    const auto start = [this, name](absl::StatusOr<Scheduler::Slot> slot) {
      if (slot.ok()) {
        running.emplace_back(name, *std::move(slot));
      } else {
        refused.push_back(name);
      }
    };
    for (int i = 0; i < count; ++i)
      scheduler.Enqueue({{name.substr(0, 1), Digest::Of(name)},
                         exclusive,
                         false,
                         cancelled,
                         start,
                         0,
                         {},
                         memory_share});
  }

  void FinishOldest() {
    const Scheduler::Slot slot = std::move(running.front().second);
    running.pop_front();
  }

  std::vector<std::string> Running() const {
    std::vector<std::string> names;
    for (const auto& [name, slot] : running) names.push_back(name);
    return names;
  }

  // Of the jobs that are added from now on.
  int memory_share = 0;
  Scheduler scheduler;
  std::list<std::pair<std::string, Scheduler::Slot>> running;
  std::vector<std::string> refused;
};

TEST(SchedulerTest, JobsWithAShareOfTheMemoryTakeTurnsAndHoldUpNoOther) {
  Jobs jobs(8, {100});
  jobs.memory_share = Scheduler::kWholeMemory / 2;
  jobs.Add("ah", 3);
  jobs.memory_share = Scheduler::kWholeMemory;
  jobs.Add("bw");
  jobs.memory_share = 0;
  jobs.Add("as");
  EXPECT_THAT(jobs.Running(), ElementsAre("ah", "ah", "as"));
  // Another half would fit, but it is not first in line.
  jobs.FinishOldest();
  EXPECT_THAT(jobs.Running(), ElementsAre("ah", "as"));
  jobs.FinishOldest();
  EXPECT_THAT(jobs.Running(), ElementsAre("as", "bw"));
  jobs.FinishOldest();
  jobs.FinishOldest();
  EXPECT_THAT(jobs.Running(), ElementsAre("ah"));
}

TEST(SchedulerTest, JobsThatGainByCompanyWaitOnlyWhileTheCoresAreBusy) {
  Scheduler scheduler(8, {100});
  const GraphKey key{"a", Digest::Of("graph")};
  std::list<Scheduler::Slot> running;
  std::vector<size_t> sizes;
  const auto take_all = [](std::span<const std::any* const> tags) {
    std::vector<size_t> all(tags.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  };
  const auto start = [&](absl::StatusOr<Scheduler::Slot> slot) {
    running.push_back(Must(std::move(slot)));
    sizes.push_back(1 + scheduler.TakeWaiting(key, take_all).size());
  };
  const auto add = [&](int count) {
    for (int i = 0; i < count; ++i)
      scheduler.Enqueue({.key = key, .start = start, .filling_runs = 2});
  };
  const auto finish = [&] {
    const Scheduler::Slot slot = std::move(running.front());
    running.pop_front();
  };
  add(5);
  EXPECT_THAT(sizes, ElementsAre(1, 1));
  finish();
  finish();
  add(5);
  EXPECT_THAT(sizes, ElementsAre(1, 1, 3));
  add(1);
  finish();
  finish();
  add(1);
  EXPECT_THAT(sizes, ElementsAre(1, 1, 3, 6, 1));
  EXPECT_EQ(scheduler.waiting(), 0);
}

TEST(SchedulerTest, AFloodNeitherDelaysNorRefusesAnotherTenantOrGraph) {
  Jobs jobs(2, {4});
  jobs.Add("ax", 7);
  EXPECT_THAT(jobs.refused, ElementsAre("ax"));
  jobs.Add("ay", 3);
  jobs.Add("bx", 5);
  EXPECT_THAT(jobs.Running(), ElementsAre("ax", "ax", "ay", "bx"));
  EXPECT_EQ(jobs.refused.size(), 1);
  jobs.Add("ay");
  EXPECT_THAT(jobs.refused, ElementsAre("ax", "ay"));
}

TEST(SchedulerTest, SlotsAreSharedAmongTenantsAndThenAmongTheirGraphs) {
  Jobs jobs(8, {1000});
  for (const char* name : {"ax", "ay", "bx"}) jobs.Add(name, 100);
  for (int i = 0; i < 40; ++i) jobs.FinishOldest();
  EXPECT_THAT(jobs.Running(),
              testing::UnorderedElementsAre("ax", "ax", "ay", "ay", "bx", "bx", "bx", "bx"));
}

TEST(SchedulerTest, ATenantCanHaveAQueueOfItsOwnLength) {
  Jobs jobs(1, {5, {{"a", 0}}});
  for (const char* name : {"ax", "bx"}) jobs.Add(name, 2);
  EXPECT_THAT(jobs.refused, ElementsAre("ax"));
}

TEST(SchedulerTest, AnExclusiveJobRunsAloneAndIsNotOvertaken) {
  Jobs jobs(4, {10});
  jobs.Add("ax");
  jobs.Add("ax", 1, /*exclusive=*/true);
  jobs.Add("ax", 2);
  for (const size_t running : {1, 1, 2}) {
    EXPECT_EQ(jobs.running.size(), running);
    jobs.FinishOldest();
  }
}

TEST(SchedulerTest, ACancelledJobLeavesTheQueueAndHoldsUpNoOther) {
  Jobs jobs(4, {10});
  jobs.Add("ax");
  jobs.Add("ax", 1, /*exclusive=*/true, [] { return true; });
  jobs.Add("ax");
  jobs.scheduler.DropCancelled();
  EXPECT_EQ(std::pair(jobs.running.size(), jobs.refused.size()), std::pair(2UL, 1UL));
  EXPECT_EQ(jobs.scheduler.waiting(), 0);
}

TEST(SchedulerTest, ALongQueueOfJobsThatEndAtOnceNeedsNoDeepStack) {
  Jobs jobs(1, {100'000});
  jobs.Add("ax");
  int started = 0;
  for (int i = 0; i < 100'000; ++i) {
    jobs.scheduler.Enqueue(
        {.key = {"a", Digest::Of("ax")},
         .start = [&](absl::StatusOr<Scheduler::Slot> slot) { started += slot.ok() ? 1 : 0; }});
  }
  jobs.FinishOldest();
  EXPECT_EQ(started, 100'000);
}

TEST(SchedulerTest, AnySequenceKeepsTheBoundsAndStartsOrRefusesEveryJob) {
  constexpr int kSlots = 3;
  constexpr int kTenants = 3;
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): it is to be repeatable.
  Jobs jobs(kSlots, {6});
  size_t added = 0;
  size_t finished = 0;
  for (int step = 0; step < 5000; ++step) {
    if (random() % 2 == 0 && !jobs.running.empty()) {
      jobs.FinishOldest();
      ++finished;
    } else {
      jobs.Add(
          {static_cast<char>('a' + (random() % kTenants)), static_cast<char>('p' + (random() % 5))},
          1, random() % 10 == 0);
      ++added;
    }
    ASSERT_LT(jobs.running.size(), (2 * kSlots) + kTenants);
    ASSERT_TRUE(jobs.scheduler.waiting() == 0 || !jobs.running.empty());
  }
  for (; !jobs.running.empty(); ++finished) jobs.FinishOldest();
  EXPECT_EQ(finished + jobs.refused.size(), added);
}

}  // namespace
}  // namespace kerf
