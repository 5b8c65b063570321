#include "client/transport/retry.h"

#include <array>
#include <set>

#include "client/transport/backoff.h"
#include "tests/unit/client/scripted_kerfd.h"
#include "tests/unit/client/testing.h"

namespace kerf::transport {
namespace {

using std::chrono::milliseconds;
using Request = ScriptedPeer::Request;
using Reply = ScriptedPeer::Reply;

constexpr std::array<TensorView, 1> kWeights{{{"w", DType::kFloat32, {}, "abcd"}}};

// Answers the first `times` calls of `method` with `fault`.
ScriptedPeer::Script Failing(const std::string& method, int times,
                             const ScriptedPeer::Script& fault) {
  return [=](const Request& request) {
    return request.method == method && request.ordinal < times ? fault(request) : Healthy(request);
  };
}

ScriptedPeer::Script Refusal(Code code, const std::string& reason = "") {
  return [=](const Request& request) { return Refuse(request, code, reason); };
}

TEST(BackoffTest, DoublesUpToItsLimitWithJitter) {
  Backoff backoff(milliseconds(100), milliseconds(500));
  std::set<Backoff::Duration> first_delays;
  for (int round = 0; round < 100; ++round) {
    for (const int ceiling : {100, 200, 400, 500, 500}) {
      const Backoff::Duration delay = backoff.Next();
      EXPECT_TRUE(delay >= milliseconds(ceiling / 2) && delay <= milliseconds(ceiling)) << ceiling;
      if (ceiling == 100) first_delays.insert(delay);
    }
    backoff.Reset();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  EXPECT_GT(first_delays.size(), 10U);
}

TEST(RetryTest, BacksOffUntilTheTimeoutAndThenNamesTheServer) {
  int attempts = 0;
  const auto start = std::chrono::steady_clock::now();
  const RpcError error = ErrorOf([&] {
    Retry({.address = "unix:away", .timeout = milliseconds(300)}, [&] {
      ++attempts;
      throw RpcError(Code::kUnavailable, "why");
    });
  });
  EXPECT_TRUE(std::chrono::steady_clock::now() - start >= milliseconds(300));
  EXPECT_GE(attempts, 2);
  EXPECT_LE(attempts, 8);
  EXPECT_TRUE(std::string(error.what()).starts_with("cannot reach kerfd at unix:away: why;"));
}

TEST(RetryTest, DoesNotWaitAgainForAServerThatWasSilentForTheWholeTimeout) {
  int attempts = 0;
  const auto attempt = [&] {
    ++attempts;
    throw RpcError(Code::kKeepaliveTimeout, "");
  };
  EXPECT_EQ(ErrorOf([&] { Retry({}, attempt); }).code(), Code::kUnavailable);
  EXPECT_EQ(attempts, 1);
}

TEST(RetryTest, KeepsTheServersOwnWordsForBeingUnavailable) {
  const auto attempt = [] { throw RpcError(Code::kUnavailable, "no bucket", {}); };
  EXPECT_STREQ(ErrorOf([&] { Retry({.timeout = milliseconds(1)}, attempt); }).what(), "no bucket");
}

TEST(RemoteGraphTest, ARunIsRepeatedWhileTheServerIsAway) {
  for (const ScriptedPeer::Script& fault : std::vector<ScriptedPeer::Script>{
           Refusal(Code::kUnavailable), Refusal(Code::kCancelled),
           [](const Request&) { return Reply{.hang_up = true}; },
           [](const Request& run) { return Reply{wire::GoAway(run.stream - 2)}; },
           [](const Request& run) { return Reply{wire::RstStream(run.stream, NGHTTP2_CANCEL)}; }}) {
    const ScriptedPeer peer(Failing("ModelInfer", 1, fault));
    RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
    EXPECT_EQ(OutputOf(graph), "y");
    EXPECT_EQ(peer.requests("ModelInfer").size(), 2U);
  }
}

TEST(RemoteGraphTest, ARunThatWasRefusedIsNeverSentAgain) {
  for (const auto& [code, reason] :
       std::vector<std::pair<Code, std::string>>{{Code::kInternal, "RUNNER_CRASHED"},
                                                 {Code::kInternal, ""},
                                                 {Code::kFailedPrecondition, "QUARANTINED"},
                                                 {Code::kFailedPrecondition, "MISSING_WEIGHT"},
                                                 {Code::kFailedPrecondition, ""},
                                                 {Code::kResourceExhausted, "OVERLOADED"},
                                                 {Code::kDeadlineExceeded, ""},
                                                 {Code::kInvalidArgument, ""}}) {
    const ScriptedPeer::Script refusal = Refusal(code, reason);
    for (const bool hang_up : {false, true}) {
      const ScriptedPeer peer(Failing("ModelInfer", 1, [&](const Request& request) {
        return Reply{refusal(request).frames, false, hang_up};
      }));
      RemoteGraph graph(peer.settings(), PayloadOf("g"), kWeights);
      const RpcError error = ErrorOf([&] { OutputOf(graph); });
      EXPECT_EQ(error.code(), code);
      EXPECT_EQ(error.details().reason, reason);
      EXPECT_EQ(peer.requests("ModelInfer").size(), 1U);
      EXPECT_EQ(OutputOf(graph), "y");
    }
  }
}

TEST(RemoteGraphTest, OpeningSendsNoCallAgainThatWasRefused) {
  const auto without_a_reason = [](const Request& request) {
    return Reply{wire::TrailersOnly(request.stream, "9", {{"kerf-request-id", "r1"}})};
  };
  for (const char* method : {"FindMissingWeights", "UploadWeights", "AcquireGraph"}) {
    for (const ScriptedPeer::Script& fault : std::vector<ScriptedPeer::Script>{
             Refusal(Code::kInternal), Refusal(Code::kInternal, "RUNNER_CRASHED"),
             Refusal(Code::kFailedPrecondition, "QUARANTINED"), without_a_reason}) {
      const ScriptedPeer peer(Failing(method, 1, fault));
      EXPECT_TRUE(
          ErrorOf([&] { RemoteGraph(peer.settings(), PayloadOf("g"), kWeights); }).from_server());
      EXPECT_EQ(peer.requests(method).size(), 1U) << method;
    }
  }
}

TEST(RemoteGraphTest, AMissingWeightIsUploadedOnceMoreIfTheHostHasIt) {
  for (const char* reason : {"MISSING_WEIGHT", ""}) {
    const ScriptedPeer::Script missing = Refusal(Code::kFailedPrecondition, reason);
    const ScriptedPeer mended(Failing("AcquireGraph", 1, missing));
    RemoteGraph graph(mended.settings(), PayloadOf("g"), kWeights);
    EXPECT_EQ(mended.requests("UploadWeights").size(), 2U);
    EXPECT_EQ(OutputOf(graph), "y");

    for (const size_t weights : {0, 1}) {
      const ScriptedPeer peer(Failing("AcquireGraph", 2, missing));
      const auto open = [&] {
        RemoteGraph(peer.settings(), PayloadOf("g"), std::span(kWeights).first(weights));
      };
      EXPECT_EQ(ErrorOf(open).code(), Code::kFailedPrecondition);
      EXPECT_EQ(peer.requests("AcquireGraph").size(), 1 + weights);
    }
  }
}

TEST(RemoteGraphTest, AReplicaThatLacksTheGraphIsAskedForItOnceInEachRun) {
  const ScriptedPeer peer(Failing("ModelInfer", 3, Refusal(Code::kNotFound)));
  RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  EXPECT_EQ(ErrorOf([&] { OutputOf(graph); }).code(), Code::kNotFound);
  EXPECT_EQ(OutputOf(graph), "y");
  EXPECT_EQ(peer.requests("AcquireGraph").size(), 3U);
  EXPECT_TRUE(Eventually([&] { return peer.open_streams() == 1; }));
}

TEST(RemoteGraphTest, InputsBeyondTheServersLimitAreNotSent) {
  const ScriptedPeer peer(Healthy);
  RemoteGraph graph(peer.settings(), PayloadOf("g"), {});
  const std::array<TensorView, 1> inputs{{{"x", DType::kUInt8, {}, "seventeen bytes.."}}};
  EXPECT_EQ(ErrorOf([&] { graph.Run(inputs, [](const TensorView&) {}); }).code(),
            Code::kResourceExhausted);
  EXPECT_TRUE(peer.requests("ModelInfer").empty());
}

}  // namespace
}  // namespace kerf::transport
