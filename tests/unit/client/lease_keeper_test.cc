#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <list>

#include "client/transport/pool.h"
#include "tests/unit/client/scripted_kerfd.h"
#include "tests/unit/client/testing.h"

namespace kerf::transport {
namespace {

using std::chrono::milliseconds;
using Request = ScriptedPeer::Request;
using Reply = ScriptedPeer::Reply;

// Long enough for a keeper to notice a lost lease and try again.
constexpr milliseconds kQuietPeriod(800);

size_t Acquires(const ScriptedPeer& peer) { return peer.requests("AcquireGraph").size(); }

bool HoldsEventually(const ScriptedPeer& peer, int leases) {
  return Eventually([&] { return peer.open_streams() == leases; });
}

// Also has the client read that, which it would otherwise do within a second.
void EndLeases(ScriptedPeer& peer) {
  const auto connection = SharedConnection(peer.settings());
  peer.SendOnOpenStreams([](int32_t id) { return wire::Trailers(id, "14"); }, /*stay_open=*/false);
  connection->PollIfIdle();
}

// Answers the second acquire with `fault`.
ScriptedPeer::Script FailingRenewal(const ScriptedPeer::Script& fault) {
  return [=](const Request& request) {
    return request.method == "AcquireGraph" && request.ordinal == 1 ? fault(request)
                                                                    : Healthy(request);
  };
}

Reply NoAnswer(const Request& /*request*/) { return {.stays_open = true}; }

int KeeperThreads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name == "kerf-leases") ++count;
  }
  return count;
}

TEST(LeaseKeeperTest, OneThreadAndOneConnectionBringAllLeasesBack) {
  ScriptedPeer peer(Healthy);
  std::list<RemoteGraph> graphs;
  for (int i = 0; i < 50; ++i)
    graphs.emplace_back(peer.settings(), PayloadOf("g"), std::span<const TensorView>());
  peer.SetReachable(false);
  peer.HangUp();
  std::this_thread::sleep_for(milliseconds(1000) + kQuietPeriod);
  peer.SetReachable(true);
  ASSERT_TRUE(HoldsEventually(peer, 50));
  EXPECT_EQ(Acquires(peer), 100U);
  EXPECT_EQ(peer.accepted_connections(), 2);
  EXPECT_EQ(KeeperThreads(), 1);
  EXPECT_EQ(peer.requests("AcquireGraph").back().body, peer.requests("AcquireGraph").front().body);

  graphs.clear();
  EXPECT_TRUE(Eventually([&] { return peer.open_connections() == 0 && KeeperThreads() == 0; }));
}

TEST(LeaseKeeperTest, WaitsOutAnErrorThatMayPass) {
  for (const Code code : {Code::kUnavailable, Code::kResourceExhausted, Code::kDeadlineExceeded}) {
    ScriptedPeer peer(
        FailingRenewal([=](const Request& request) { return Refuse(request, code); }));
    const RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
    EndLeases(peer);
    EXPECT_TRUE(HoldsEventually(peer, 1));
    EXPECT_EQ(Acquires(peer), 3U);
  }
}

TEST(LeaseKeeperTest, StopsAtAnyOtherErrorUntilTheNextRun) {
  std::vector<std::future<void>> cases;
  for (const Code code :
       {Code::kInternal, Code::kFailedPrecondition, Code::kNotFound, Code::kUnauthenticated}) {
    cases.push_back(std::async(std::launch::async, [code] {
      ScriptedPeer peer(
          FailingRenewal([=](const Request& request) { return Refuse(request, code); }));
      RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
      EndLeases(peer);
      ASSERT_TRUE(Eventually([&] { return Acquires(peer) >= 2; }));
      std::this_thread::sleep_for(kQuietPeriod);
      EXPECT_EQ(Acquires(peer), 2U);

      EXPECT_EQ(OutputOf(graph), "y");
      EndLeases(peer);
      EXPECT_TRUE(HoldsEventually(peer, 1));
    }));
  }
  for (auto& each : cases) each.get();
}

TEST(LeaseKeeperTest, DoesNotRepeatAnAcquireThatFailedARunForGood) {
  ScriptedPeer peer([](const Request& request) {
    return request.ordinal == 0 ? Healthy(request) : Refuse(request, Code::kInternal);
  });
  RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  EndLeases(peer);
  ASSERT_TRUE(Eventually([&] {
    try {
      OutputOf(graph);
    } catch (const RpcError&) {
      return Acquires(peer) > 1;
    }
    return false;
  }));
  const size_t acquires = Acquires(peer);
  std::this_thread::sleep_for(kQuietPeriod);
  EXPECT_EQ(Acquires(peer), acquires);
}

TEST(LeaseKeeperTest, ALeaseThatHangsOrFailsHoldsUpNoOther) {
  std::atomic<bool> restarted = false;
  ScriptedPeer peer([&](const Request& request) {
    const std::string& name = request.headers.at("kerf-affinity");
    if (restarted && name == "hangs") return Reply();
    return restarted && name == "fails" ? Refuse(request, Code::kUnavailable) : Healthy(request);
  });
  const RemoteGraph hangs(peer.settings(), PayloadOf("hangs"), {});
  const RemoteGraph fails(peer.settings(), PayloadOf("fails"), {});
  const RemoteGraph healthy(peer.settings(), PayloadOf("healthy"), {});
  restarted = true;
  // The second time, the one that hangs is ahead for certain.
  for (int round = 0; round < 2; ++round) {
    EndLeases(peer);
    ASSERT_TRUE(HoldsEventually(peer, 1));
    ASSERT_TRUE(Eventually([&] {
      return std::ranges::count_if(peer.requests("AcquireGraph"), [](const Request& request) {
               return request.headers.at("kerf-affinity") == "hangs";
             }) == 2;
    }));
  }
}

TEST(LeaseKeeperTest, GivesUpOnAConnectionThatGoesSilent) {
  ScriptedPeer peer(Healthy);
  const Settings settings = peer.settings(milliseconds(1500));
  const RemoteGraph graph(settings, PayloadOf("g"), {});
  const auto first = SharedConnection(settings);
  ASSERT_TRUE(HoldsEventually(peer, 1));
  peer.SetFrozen(true);
  peer.SendOnOpenStreams([](int32_t id) { return wire::Trailers(id, "14"); }, /*stay_open=*/false);
  ASSERT_TRUE(Eventually([&] { return !first->IsUsable(); }));
  peer.SetFrozen(false);
  EXPECT_TRUE(Eventually([&] {
    return peer.accepted_connections() > 1 && peer.open_connections() == 1 &&
           peer.open_streams() == 1;
  }));
}

TEST(LeaseKeeperTest, BacksOffFromAServerThatEndsEachLeaseAsItGrantsIt) {
  const ScriptedPeer peer([](const Request& request) {
    return Reply{GrantFrames(request.stream) + wire::Trailers(request.stream, "14")};
  });
  const RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  // The first five delays add up to 1.55 s at least.
  const auto start = std::chrono::steady_clock::now();
  ASSERT_TRUE(Eventually([&] { return Acquires(peer) == 6; }));
  EXPECT_TRUE(std::chrono::steady_clock::now() - start > milliseconds(1500));
  EXPECT_TRUE(Eventually([&] { return peer.open_connections() == 0; }));
}

TEST(LeaseKeeperTest, DestroyingAGraphCancelsItsRenewalWithoutWaitingForIt) {
  ScriptedPeer peer(FailingRenewal(NoAnswer));
  const auto connection = SharedConnection(peer.settings());
  auto graph =
      std::make_unique<RemoteGraph>(peer.settings(), PayloadOf("g"), std::span<const TensorView>());
  EndLeases(peer);
  ASSERT_TRUE(Eventually([&] { return Acquires(peer) == 2; }));
  peer.SetFrozen(true);
  const auto start = std::chrono::steady_clock::now();
  graph.reset();
  EXPECT_TRUE(std::chrono::steady_clock::now() - start < peer.settings().timeout / 4);
  peer.SetFrozen(false);
  EXPECT_TRUE(HoldsEventually(peer, 0));
}

TEST(LeaseKeeperTest, ARunThatOvertakesARenewalCancelsIt) {
  ScriptedPeer peer(FailingRenewal(NoAnswer));
  RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  EndLeases(peer);
  ASSERT_TRUE(Eventually([&] { return Acquires(peer) == 2; }));
  EXPECT_EQ(OutputOf(graph), "y");
  EXPECT_EQ(Acquires(peer), 3U);
  EXPECT_TRUE(HoldsEventually(peer, 1));
}

TEST(LeaseKeeperTest, GrantsThatArriveTogetherLeaveOneLease) {
  ScriptedPeer peer([](const Request& request) {
    return request.method == "AcquireGraph" && request.ordinal > 0 ? NoAnswer(request)
                                                                   : Healthy(request);
  });
  RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  EndLeases(peer);
  ASSERT_TRUE(HoldsEventually(peer, 1));
  std::array<std::future<std::string>, 4> runs;
  for (auto& run : runs) run = std::async(std::launch::async, [&] { return OutputOf(graph); });
  EXPECT_TRUE(HoldsEventually(peer, 5));
  peer.SendOnOpenStreams(GrantFrames, /*stay_open=*/true);
  for (auto& run : runs) EXPECT_EQ(run.get(), "y");
  EXPECT_TRUE(HoldsEventually(peer, 1));
  EXPECT_EQ(OutputOf(graph), "y");
  EXPECT_EQ(Acquires(peer), 6U);
}

// A process that runs `work`, and fails if that does or hangs.
class Child {
 public:
  explicit Child(const std::function<bool()>& work) : pid_(fork()) {
    if (pid_ != 0) return;
    alarm(30);
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception&) {
      _exit(2);
    }
  }

  bool Succeeded() const {
    int status = -1;
    return waitpid(pid_, &status, 0) == pid_ && status == 0;
  }

 private:
  pid_t pid_;
};

TEST(LeaseKeeperTest, AForkedChildKeepsALeaseOfItsOwnFromItsFirstRun) {
  ScriptedPeer peer(Healthy);
  RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const FileDescriptor read_end(ends[0]);
  FileDescriptor write_end(ends[1]);
  const Child child([&] {
    write_end.Close();
    char byte = 0;
    return KeeperThreads() == 0 && OutputOf(graph) == "y" && read(read_end.get(), &byte, 1) == 0;
  });
  EXPECT_TRUE(Eventually([&] { return peer.requests("ModelInfer").size() == 1; }));
  EXPECT_EQ(peer.open_streams(), 2);
  peer.HangUp();
  EXPECT_TRUE(HoldsEventually(peer, 2));
  write_end.Close();
  EXPECT_TRUE(child.Succeeded());
  EXPECT_TRUE(HoldsEventually(peer, 1));
}

TEST(LeaseKeeperTest, ForksAmidRenewalsAndRunsLeaveTheChildNoLockHeld) {
  ScriptedPeer peer(Healthy);
  std::list<RemoteGraph> graphs;
  for (int i = 0; i < 20; ++i)
    graphs.emplace_back(peer.settings(), PayloadOf("g"), std::span<const TensorView>());
  std::atomic<bool> done = false;
  auto runs = std::async(std::launch::async, [&] {
    while (!done) EXPECT_EQ(OutputOf(graphs.front()), "y");
  });
  Random random(1);
  for (int round = 0; round < 30; ++round) {
    if (round % 10 == 0) peer.HangUp();
    std::this_thread::sleep_for(milliseconds(random.Between(0, 20)));
    const Child child([&] {
      const bool answered = OutputOf(graphs.front()) == "y" && OutputOf(graphs.back()) == "y";
      graphs.clear();
      return answered;
    });
    EXPECT_TRUE(child.Succeeded());
  }
  done = true;
  runs.get();
  EXPECT_TRUE(HoldsEventually(peer, 20));
}

}  // namespace
}  // namespace kerf::transport
