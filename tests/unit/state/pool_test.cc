#include "server/workers/pool.h"

#include <future>
#include <set>
#include <thread>

#include "tests/unit/testing.h"

namespace kerf {
namespace {

using std::chrono::milliseconds;

absl::StatusOr<std::string> Ask(WorkerPool& pool, std::string_view request,
                                milliseconds timeout = std::chrono::minutes(1)) {
  return pool.Call({KERF_ECHO_WORKER}, request, timeout,
                   [](const std::string& response) { return !response.ends_with("sick"); });
}

std::string ProcessOf(const std::string& response) {
  return response.substr(0, response.find(' '));
}

TEST(WorkerPoolTest, ConcurrentCallsGetTheirOwnAnswersFromABoundedNumberOfProcesses) {
  WorkerPool pool(2, 100);
  std::vector<std::future<std::string>> calls(24);
  for (size_t i = 0; i < calls.size(); ++i) {
    calls[i] = std::async(std::launch::async, [&pool, i] {
      const std::string request(i * 50'000,
                                static_cast<char>('a' + i));  // Larger than a socket's buffer.
      const std::string response = Must(Ask(pool, request));
      EXPECT_TRUE(response == ProcessOf(response) + " " + request);
      return ProcessOf(response);
    });
  }
  std::set<std::string> processes;
  for (auto& call : calls) processes.insert(call.get());
  EXPECT_LE(processes.size(), 2);
}

TEST(WorkerPoolTest, ACrashOrAHangFailsOneCall) {
  WorkerPool pool(1, 0);
  EXPECT_THAT(Ask(pool, "die"), FailsWith("its process died of signal 9"));
  EXPECT_TRUE(absl::IsDeadlineExceeded(Ask(pool, "hang", milliseconds(50)).status()));
  EXPECT_THAT(Ask(pool, "hello"), IsOk());
}

TEST(WorkerPoolTest, AProcessServesAgainUnlessItIsSickOrRetired) {
  WorkerPool pool(1, 0);
  const std::string first = ProcessOf(Must(Ask(pool, "")));
  EXPECT_EQ(ProcessOf(Must(Ask(pool, "sick"))), first);
  const std::string second = ProcessOf(Must(Ask(pool, "")));
  EXPECT_NE(second, first);
  pool.Retire(milliseconds(0));
  EXPECT_FALSE(std::filesystem::exists("/proc/" + second));
}

TEST(WorkerPoolTest, StoppingEndsACallThatHangs) {
  WorkerPool pool(1, 0);
  auto call = std::async(std::launch::async, [&] { return Ask(pool, "hang"); });
  pool.Stop();
  EXPECT_TRUE(absl::IsCancelled(call.get().status()));
}

TEST(GateTest, WaitersEnterInTurnAndTheRestAreRefused) {
  Gate gate("runs", 1, 3);
  Gate::Ticket holder = Must(gate.Enter(nullptr));
  std::vector<int> order;
  std::vector<std::future<void>> waiters;
  for (int i = 0; i < 3; ++i) {
    waiters.push_back(std::async(std::launch::async, [&, i] {
      const Gate::Ticket ticket = Must(gate.Enter(nullptr));
      order.push_back(i);
    }));
    while (gate.waiting() <= i) std::this_thread::yield();
  }
  EXPECT_THAT(gate.Enter(nullptr), FailsWith("1 are in progress (limits.runs) and 3 are waiting"));
  holder.reset();
  for (auto& waiter : waiters) waiter.get();
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2));
}

TEST(GateTest, AWaiterThatGivesUpLeavesTheQueue) {
  Gate gate("runs", 1, 1);
  const Gate::Ticket holder = Must(gate.Enter(nullptr));
  EXPECT_TRUE(absl::IsCancelled(gate.Enter([] { return true; }).status()));
  EXPECT_EQ(gate.waiting(), 0);
}

}  // namespace
}  // namespace kerf
