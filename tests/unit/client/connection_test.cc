#include "client/transport/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <future>
#include <thread>

#include "base/address.h"
#include "client/transport/pool.h"
#include "tests/unit/client/scripted_peer.h"
#include "tests/unit/client/testing.h"
#include "tests/unit/client/wire.h"

namespace kerf::transport {
namespace {

using std::chrono::milliseconds;
using Request = ScriptedPeer::Request;
using Reply = ScriptedPeer::Reply;

constexpr std::string_view kPath = "/test/Call";
// That of a connection's first call.
constexpr int32_t kId = 1;

std::string Unary(const std::shared_ptr<Connection>& connection, std::string_view request = "") {
  Call call(connection, kPath, "key");
  Outgoing message;
  message.Borrow(request);
  call.Send(std::move(message), /*last=*/true);
  return call.Finish();
}

Reply Echo(const Request& request) { return {wire::Succeed(request.stream, request.body)}; }

Reply NoAnswer(const Request& /*request*/) { return {.stays_open = true}; }

struct Fault {
  std::string name;
  std::string frames;
  Code code;
  // A part of it.
  std::string message;
  bool from_server = false;
  bool hang_up = false;
};

std::vector<Fault> Faults() {
  using wire::Data, wire::Headers, wire::Succeed, wire::Trailers, wire::TrailersOnly;
  constexpr uint8_t kEnd = NGHTTP2_FLAG_END_STREAM;
  const std::string head = wire::ResponseHeaders(kId);
  const std::string message = wire::Message("answer");
  const std::string answered = head + Data(kId, message);
  const std::string page = Data(kId, "<html>Bad Gateway</html>", kEnd);
  return {
      {"TrailersOnly", TrailersOnly(kId, "5", {{"grpc-message", "no"}}), Code::kNotFound, "no",
       true},
      {"ErrorAfterAMessage", answered + Trailers(kId, "13", {{"grpc-message", "late"}}),
       Code::kInternal, "late", true},
      {"ErrorWithinAMessage", head + Data(kId, message.substr(0, 7)) + Trailers(kId, "8"),
       Code::kResourceExhausted, "", true},
      {"ErrorWithoutText", TrailersOnly(kId, "9"), Code::kFailedPrecondition, "status 9", true},
      {"PercentEncodedText",
       TrailersOnly(kId, "3", {{"grpc-message", "%C3%A9 5%25 %1B %FF %zz %4"}}),
       Code::kInvalidArgument, "\xC3\xA9 5% \\x1B \\xFF %zz %4", true},
      {"StatusWithASuffix", answered + Trailers(kId, "0x"), Code::kUnknown, "", true},
      {"StatusThatIsEmpty", answered + Trailers(kId, ""), Code::kUnknown, "", true},
      {"StatusThatWraps", answered + Trailers(kId, "256"), Code::kUnknown, "", true},
      {"StatusThatIsTheClientsOwn", TrailersOnly(kId, "255"), Code::kUnknown, "", true},
      {"StatusOutsideTheTrailers",
       Headers(kId, {{":status", "200"}, {"grpc-status", "0"}}) + Data(kId, message) +
           wire::RstStream(kId, NGHTTP2_CANCEL),
       Code::kUnavailable, "cut off"},
      {"TrailersWithoutAStatus", answered + Headers(kId, {{"a", "b"}}, kEnd), Code::kUnavailable,
       "cut off"},
      {"NoTrailers", head + Data(kId, message, kEnd), Code::kUnavailable, "cut off"},
      {"NoMessage", TrailersOnly(kId, "0"), Code::kInternal, "without an answer"},
      {"TwoMessages", Succeed(kId, message + message), Code::kInternal, "more than once"},
      {"TruncatedMessage", Succeed(kId, message.substr(0, 7)), Code::kInternal, ""},
      {"TruncatedSecondPrefix", Succeed(kId, message + '\0'), Code::kInternal, "truncated"},
      {"CompressedMessage", Succeed(kId, '\1' + message.substr(1)), Code::kInternal, "compressed"},
      {"OversizedMessage", head + Data(kId, '\0' + wire::BigEndian(1U << 31)) + Trailers(kId, "0"),
       Code::kResourceExhausted, "too large"},
      {"Reset", answered + wire::RstStream(kId, NGHTTP2_INTERNAL_ERROR), Code::kUnavailable,
       "cut off"},
      {"Refused", wire::RstStream(kId, NGHTTP2_REFUSED_STREAM), Code::kUnavailable, "cut off"},
      {"GoAway", wire::GoAway(0), Code::kUnavailable, "cut off"},
      {"ErrorPage", Headers(kId, {{":status", "502"}, {"content-type", "text/html"}}) + page,
       Code::kUnavailable, "HTTP status 502"},
      {"WebPage", Headers(kId, {{":status", "200"}, {"content-type", "text/html"}}) + page,
       Code::kUnavailable, "text/html"},
      {"ErrorPageThatClaimsSuccess",
       Headers(kId, {{":status", "500"}}) + Data(kId, message) + Trailers(kId, "0"), Code::kUnknown,
       "HTTP status 500"},
      {"ProxysOwnStatus",
       Headers(kId, {{":status", "204"}, {"grpc-status", "14"}, {"grpc-message", "down"}}, kEnd),
       Code::kUnavailable, "down", true},
      {"ProtocolError", Data(0, "x"), Code::kUnavailable, "HTTP/2"},
      {"OversizedFrame", head + wire::BigEndian(2 << 20, 3) + Data(kId, "").substr(3),
       Code::kUnavailable, "HTTP/2"},
      {"HangUpWithinAFrame", answered.substr(0, answered.size() - 1), Code::kUnavailable, "", false,
       true},
      {"ErrorAndThenAHangUp", TrailersOnly(kId, "13"), Code::kInternal, "", true, true},
  };
}

class FaultTest : public testing::TestWithParam<Fault> {};

TEST_P(FaultTest, FailsTheCall) {
  const Fault& fault = GetParam();
  const ScriptedPeer peer(
      [&](const Request&) { return Reply{fault.frames, false, fault.hang_up}; });
  const RpcError error = ErrorOf([&] { Unary(SharedConnection(peer.settings())); });
  EXPECT_EQ(error.code(), fault.code) << error.what();
  EXPECT_EQ(error.from_server(), fault.from_server);
  EXPECT_NE(std::string(error.what()).find(fault.message), std::string::npos) << error.what();
}

INSTANTIATE_TEST_SUITE_P(, FaultTest, testing::ValuesIn(Faults()),
                         [](const auto& info) { return info.param.name; });

TEST(CallTest, SendsGrpcsHeadersAndTheToken) {
  const ScriptedPeer peer(Echo);
  Settings settings = peer.settings();
  settings.credentials.authorization = "Bearer token";
  EXPECT_EQ(Unary(SharedConnection(settings), "hello"), "hello");
  const std::map<std::string, std::string> expected = {
      {":method", "POST"},      {":scheme", "http"},
      {":path", "/test/Call"},  {":authority", "localhost"},
      {"te", "trailers"},       {"content-type", "application/grpc"},
      {"kerf-affinity", "key"}, {"authorization", "Bearer token"}};
  EXPECT_EQ(peer.requests("Call").at(0).headers, expected);
}

TEST(CallTest, ThreadsShareAConnectionWithASmallWindow) {
  const ScriptedPeer peer(Echo, {.window = 1000});
  const auto connection = SharedConnection(peer.settings());
  Unary(connection);  // The client now knows the window.
  std::vector<std::future<void>> threads;
  for (unsigned seed = 1; seed <= 8; ++seed) {
    threads.push_back(std::async(std::launch::async, [&, seed] {
      Random random(seed);
      for (int i = 0; i < 10; ++i) {
        const std::string request = random.Bytes(random.Between(0, 20'000));
        EXPECT_TRUE(Unary(connection, request) == request) << "seed " << seed;
      }
    }));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(peer.requests("Call").size(), 81U);
}

TEST(CallTest, CarriesMoreThanTheSocketHolds) {
  const ScriptedPeer peer(Echo, {.window = 1 << 30});
  const std::string request = Random(1).Bytes(1'000'000);
  EXPECT_TRUE(Unary(SharedConnection(peer.settings()), request) == request);
}

TEST(CallTest, StreamsMessagesInOrder) {
  const ScriptedPeer peer([](const Request& request) {
    return Reply{wire::Succeed(kId, wire::Message(request.body))};
  });
  Call call(SharedConnection(peer.settings()), kPath, "");
  const std::string large = Random(1).Bytes(200'000);
  call.Send(Outgoing(large), /*last=*/false);
  call.Send(Outgoing("small"), /*last=*/false);
  call.Send({}, /*last=*/true);
  EXPECT_TRUE(call.Finish() == wire::Message(large) + wire::Message("small") + wire::Message(""));
}

TEST(CallTest, AnEarlyEndFailsAnUploadThatWaitsForItsWindow) {
  for (const bool succeeds : {false, true}) {
    const std::string status = succeeds ? "0" : "8";
    const ScriptedPeer peer([&](const Request&) { return Reply{wire::TrailersOnly(kId, status)}; },
                            {.window = 0, .replies_early = true});
    Call call(SharedConnection(peer.settings()), kPath, "");
    call.Send(Outgoing(std::string(100'000, 'x')), /*last=*/false);
    EXPECT_EQ(ErrorOf([&] { call.Send({}, /*last=*/true); }).code(),
              succeeds ? Code::kInternal : Code::kResourceExhausted);
  }
}

TEST(CallTest, AnAnswerIsNotLostToAWriteThatFails) {
  const ScriptedPeer peer(
      [](const Request&) {
        return Reply{.frames = wire::TrailersOnly(kId, "13"), .hang_up = true};
      },
      {.replies_early = true});
  // Not the pool's, whose thread would read the answer first.
  Call call(std::make_shared<Connection>(peer.settings()), kPath, "");
  call.Send(Outgoing("first"), /*last=*/false);
  ASSERT_TRUE(Eventually(
      [&] { return peer.requests("Call").size() == 1 && peer.open_connections() == 0; }));
  call.Send(Outgoing("second"), /*last=*/true);
  EXPECT_EQ(ErrorOf([&] { call.Finish(); }).code(), Code::kInternal);
}

TEST(CallTest, RefusesARequestWhoseSizeDoesNotFitItsPrefix) {
  const ScriptedPeer peer(Echo);
  const std::string mebibyte(1 << 20, 'x');
  Outgoing message;
  for (int i = 0; i < 4096; ++i) message.Borrow(mebibyte);
  Call call(SharedConnection(peer.settings()), kPath, "");
  EXPECT_EQ(ErrorOf([&] { call.Send(std::move(message), /*last=*/true); }).code(),
            Code::kResourceExhausted);
}

TEST(CallTest, DestroyingItCancelsItAndKeepsTheConnection) {
  const ScriptedPeer peer(NoAnswer);
  const auto connection = SharedConnection(peer.settings());
  {
    Call call(connection, kPath, "");
    call.Send({}, /*last=*/true);
    ASSERT_TRUE(Eventually([&] { return peer.open_streams() == 1; }));
  }
  EXPECT_TRUE(Eventually([&] { return peer.open_streams() == 0; }));
  EXPECT_EQ(peer.open_connections(), 1);
}

TEST(CallTest, AProxysHttpStatusHasGrpcsCodeForIt) {
  const std::map<std::string, Code> codes = {
      {"400", Code::kInternal},         {"401", Code::kUnauthenticated},
      {"403", Code::kPermissionDenied}, {"404", Code::kUnimplemented},
      {"413", Code::kUnknown},          {"429", Code::kUnavailable},
      {"503", Code::kUnavailable},      {"504", Code::kUnavailable}};
  for (const auto& expected : codes) {
    const std::string& status = expected.first;
    const ScriptedPeer peer([&](const Request&) {
      return Reply{wire::Headers(kId, {{":status", status}}, NGHTTP2_FLAG_END_STREAM)};
    });
    const RpcError error = ErrorOf([&] { Unary(SharedConnection(peer.settings())); });
    EXPECT_EQ(error.code(), expected.second) << status;
    EXPECT_NE(std::string(error.what()).find("HTTP status " + status), std::string::npos);
  }
}

TEST(CallTest, TakesAnotherConnectionWhenTheServerAllowsNoMoreStreams) {
  const ScriptedPeer peer(
      [](const Request& request) {
        const std::string head = wire::ResponseHeaders(request.stream);
        return request.ordinal > 0 ? Echo(request)
                                   : Reply{head + wire::Data(request.stream, request.body)};
      },
      {.max_streams = 1});
  const auto full = SharedConnection(peer.settings());
  auto holder = std::make_unique<Call>(full, kPath, "");
  holder->Send({}, /*last=*/true);
  holder->Receive();
  EXPECT_EQ(ErrorOf([&] { Unary(full); }).code(), Code::kUnavailable);
  EXPECT_EQ(Unary(SharedConnection(peer.settings()), "elsewhere"), "elsewhere");
  holder.reset();
  EXPECT_EQ(Unary(full, "next"), "next");
  EXPECT_EQ(peer.requests("Call").size(), 3U);
  EXPECT_EQ(peer.accepted_connections(), 2);
}

TEST(CallTest, SilenceAfterIdlingIsTheConnectionsFaultAndNotTheServers) {
  ScriptedPeer peer(Echo);
  const auto connection = SharedConnection(peer.settings(milliseconds(500)));
  Unary(connection);
  peer.SetFrozen(true);
  std::this_thread::sleep_for(milliseconds(1100));
  EXPECT_EQ(ErrorOf([&] { Unary(connection); }).code(), Code::kUnavailable);
  EXPECT_FALSE(connection->IsUsable());
}

TEST(CallTest, OutlastsTheTimeoutWhileTheServerAnswersPings) {
  ScriptedPeer peer(NoAnswer);
  auto answer = std::async(std::launch::async, [&] {
    return Unary(SharedConnection(peer.settings(milliseconds(1000))));
  });
  ASSERT_EQ(answer.wait_for(milliseconds(1500)), std::future_status::timeout);
  ASSERT_TRUE(Eventually([&] { return peer.open_streams() == 1; }));
  peer.SendToAll(wire::Succeed(kId, wire::Message("late")));
  EXPECT_EQ(answer.get(), "late");
}

TEST(CallTest, GivesUpOnAServerThatIsSilent) {
  ScriptedPeer peer(Echo);
  peer.SetFrozen(true);
  const auto connection = SharedConnection(peer.settings(milliseconds(100)));
  EXPECT_EQ(ErrorOf([&] { Unary(connection); }).code(), Code::kKeepaliveTimeout);
  EXPECT_FALSE(connection->IsUsable());
}

TEST(PoolTest, SharesAConnectionAmongEqualSettingsUntilItsLastUserLeaves) {
  const ScriptedPeer peer(Echo);
  Settings other = peer.settings();
  other.credentials.authorization = "Bearer other";
  {
    const auto first = SharedConnection(peer.settings());
    const auto second = SharedConnection(other);
    EXPECT_EQ(SharedConnection(peer.settings()), first);
    EXPECT_NE(second, first);
    EXPECT_TRUE(Eventually([&] { return peer.open_connections() == 2; }));
  }
  EXPECT_TRUE(Eventually([&] { return peer.open_connections() == 0; }));
}

TEST(PoolTest, ReplacesAnIdleConnectionThatWasClosedOrToldToGoAway) {
  for (const bool closed : {true, false}) {
    ScriptedPeer peer(Echo);
    const auto first = SharedConnection(peer.settings());
    Unary(first);
    if (closed) {
      peer.HangUp();
    } else {
      peer.SendToAll(wire::GoAway(kId));
    }
    ASSERT_TRUE(Eventually([&] { return !first->IsUsable(); }));
    // A server that is stopping waits for this.
    EXPECT_TRUE(Eventually([&] { return peer.open_connections() == 0; }));
    EXPECT_EQ(Unary(SharedConnection(peer.settings()), "again"), "again");
  }
}

TEST(PoolTest, AnIdleConnectionAnswersPings) {
  ScriptedPeer peer(Echo);
  const auto connection = SharedConnection(peer.settings());
  Unary(connection);
  peer.SendToAll(wire::Frame(NGHTTP2_PING, 0, 0, "12345678"));
  EXPECT_TRUE(Eventually([&] { return peer.ping_acks() == 1; }));
}

TEST(SocketTest, AnIdleTcpConnectionIsProbedWithinAMinute) {
  const FileDescriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  const SocketAddress any_port = Resolve("127.0.0.1:0").at(0);
  ASSERT_EQ(bind(listener.get(), any_port.get(), any_port.size), 0);
  ASSERT_EQ(listen(listener.get(), 1), 0);
  sockaddr_in bound{};
  socklen_t size = sizeof(bound);
  ASSERT_EQ(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size), 0);

  const FileDescriptor client =
      Connect({.address = WithPort("127.0.0.1:0", ntohs(bound.sin_port))});
  const auto option = [&](int level, int name) {
    int value = 0;
    socklen_t value_size = sizeof(value);
    EXPECT_EQ(getsockopt(client.get(), level, name, &value, &value_size), 0);
    return value;
  };
  EXPECT_NE(option(SOL_SOCKET, SO_KEEPALIVE), 0);
  EXPECT_LE(option(IPPROTO_TCP, TCP_KEEPIDLE), 60);
}

}  // namespace
}  // namespace kerf::transport
