#include "server/worker/pool.h"

#include <future>
#include <set>

#include "base/status.h"
#include "kerf/worker/v1/worker.pb.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

using std::chrono::milliseconds;

WorkerPool Pool(milliseconds timeout = std::chrono::minutes(1)) {
  return {{{KERF_ECHO_WORKER}}, timeout};
}

absl::StatusOr<std::string> Ask(WorkerPool& pool, std::string_view text,
                                const Cancelled& cancelled = nullptr) {
  worker::v1::Request request;
  request.set_plan(text);
  KERF_ASSIGN_OR_RETURN(const worker::v1::Response response, pool.Call(request, cancelled));
  return response.planned();
}

std::string ProcessOf(const std::string& response) {
  return response.substr(0, response.find(' '));
}

bool Lives(const std::string& process) { return std::filesystem::exists("/proc/" + process); }

TEST(WorkerPoolTest, ConcurrentCallsGetTheirOwnAnswersAndOneProcessStays) {
  WorkerPool pool = Pool();
  std::vector<std::future<std::string>> calls(6);
  for (size_t i = 0; i < calls.size(); ++i) {
    calls[i] = std::async(std::launch::async, [&pool, i] {
      // Larger than a socket's buffer.
      const std::string request(i * 200'000, static_cast<char>('a' + i));
      const std::string response = Must(Ask(pool, request));
      EXPECT_TRUE(response == ProcessOf(response) + " " + request);
      return ProcessOf(response);
    });
  }
  std::set<std::string> processes;
  for (auto& call : calls) processes.insert(call.get());
  pool.Shrink(milliseconds(0));
  EXPECT_EQ(std::ranges::count_if(processes, Lives), 1);
}

TEST(WorkerPoolTest, ACrashOrAHangFailsOneCall) {
  WorkerPool pool = Pool();
  EXPECT_THAT(Ask(pool, "die"), FailsWith("its process died of signal 9"));
  EXPECT_THAT(Ask(pool, "hello"), IsOk());
  WorkerPool hasty = Pool(milliseconds(50));
  EXPECT_TRUE(absl::IsDeadlineExceeded(Ask(hasty, "hang").status()));
}

TEST(WorkerPoolTest, AProcessServesAgainUnlessItIsSickOrWasCancelled) {
  WorkerPool pool = Pool();
  const std::string first = ProcessOf(Must(Ask(pool, "")));
  EXPECT_EQ(Ask(pool, "sick").status().message(), first);
  const std::string second = ProcessOf(Must(Ask(pool, "")));
  EXPECT_NE(second, first);
  EXPECT_TRUE(absl::IsCancelled(Ask(pool, "hang", [] { return true; }).status()));
  EXPECT_FALSE(Lives(second));
}

TEST(WorkerPoolTest, StoppingEndsACallThatHangs) {
  WorkerPool pool = Pool();
  auto call = std::async(std::launch::async, [&] { return Ask(pool, "hang"); });
  pool.Stop();
  EXPECT_TRUE(absl::IsCancelled(call.get().status()));
}

}  // namespace
}  // namespace kerf
