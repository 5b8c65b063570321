#include "client/transport/http2.h"

#include "tests/unit/client/testing.h"
#include "tests/unit/client/wire.h"

namespace kerf::transport {
namespace {

// A session with two calls under way.
struct Client {
  Client() {
    for (const int32_t id : {first, second}) session.Queue(id, Outgoing("request"), /*last=*/true);
    std::string sent;
    session.Produce(sent, /*limit=*/4096);
    session.Consume(wire::EmptySettings());
  }

  Response& response(int32_t id) { return session.stream(id).response; }

  Http2Session session{"localhost", {}};
  const int32_t first = session.Open("/test/Call", "");
  const int32_t second = session.Open("/test/Call", "");
};

std::string Bite(std::string& bytes, size_t size) {
  std::string bitten = bytes.substr(0, size);
  bytes.erase(0, size);
  return bitten;
}

TEST(Http2SessionTest, MessagesSurviveAnySplitIntoFramesAndReads) {
  for (unsigned seed = 1; seed <= 200; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Client client;
    std::map<int32_t, std::vector<std::string>> sent;
    std::map<int32_t, std::string> bodies;
    std::string bytes;
    for (const int32_t id : {client.first, client.second}) {
      bytes += wire::ResponseHeaders(id);
      for (size_t count = random.Between(1, 5); count > 0; --count)
        bodies[id] += wire::Message(sent[id].emplace_back(random.Bytes(random.Between(0, 20))));
    }
    const size_t largest_frame = random.Between(1, 100);
    while (!bodies[client.first].empty() || !bodies[client.second].empty()) {
      const int32_t id = random.Between(0, 1) == 0 ? client.first : client.second;
      bytes += wire::Data(id, Bite(bodies[id], random.Between(0, largest_frame)));
    }
    bytes += wire::Trailers(client.second, "0") + wire::Trailers(client.first, "0");

    const size_t largest_read = random.Between(1, 2) == 1 ? 3 : bytes.size();
    while (!bytes.empty()) client.session.Consume(Bite(bytes, random.Between(1, largest_read)));

    for (const auto& [id, messages] : sent) {
      EXPECT_TRUE(client.response(id).ended());
      for (const std::string& message : messages)
        EXPECT_EQ(client.response(id).TakeMessage(), message);
      EXPECT_EQ(client.response(id).TakeMessage(), std::nullopt);
    }
  }
}

TEST(Http2SessionTest, ReadsPaddedDataAndContinuedTrailers) {
  Client client;
  const int32_t id = client.first;
  client.session.Consume(
      wire::ResponseHeaders(id) +
      wire::Data(id, "\x03" + wire::Message("answer") + std::string(3, '\0'), NGHTTP2_FLAG_PADDED) +
      wire::Frame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_STREAM, id, wire::HeaderBlock({{"a", "b"}})));
  EXPECT_FALSE(client.response(id).ended());
  client.session.Consume(wire::Frame(NGHTTP2_CONTINUATION, NGHTTP2_FLAG_END_HEADERS, id,
                                     wire::HeaderBlock({{"grpc-status", "0"}})));
  ASSERT_TRUE(client.response(id).ended());
  EXPECT_EQ(client.response(id).TakeOnlyMessage(), "answer");
}

TEST(Http2SessionTest, AnErrorHasTheDetailsThatItsServerGave) {
  Client client;
  client.session.Consume(
      wire::TrailersOnly(client.first, "9", {{"kerf-request-id", "r1"}, {"kerf-reason", "WHY"}}) +
      wire::TrailersOnly(client.second, "9"));
  const RpcError detailed = client.response(client.first).Failure();
  EXPECT_EQ(detailed.details().request_id, "r1");
  EXPECT_EQ(detailed.details().reason, "WHY");
  const RpcError plain = client.response(client.second).Failure();
  EXPECT_EQ(plain.code(), Code::kFailedPrecondition);
  EXPECT_TRUE(plain.from_server());
  EXPECT_EQ(plain.details().request_id + plain.details().reason, "");
}

TEST(Http2SessionTest, ACallThatIsCancelledOrMalformedLeavesTheOtherAlone) {
  for (const bool cancelled : {true, false}) {
    Client client;
    if (cancelled) client.session.Close(client.first);
    client.session.Consume(wire::Succeed(client.first, "not a message") +
                           wire::Succeed(client.second, wire::Message("answer")));
    EXPECT_EQ(client.response(client.second).TakeOnlyMessage(), "answer");
    EXPECT_TRUE(client.session.AcceptsCalls());
  }
}

TEST(Http2SessionTest, GoAwayEndsOnlyTheCallsThatItLeavesOut) {
  Client client;
  client.session.Consume(wire::GoAway(client.first));
  EXPECT_FALSE(client.session.AcceptsCalls());
  EXPECT_EQ(client.response(client.second).Failure().code(), Code::kUnavailable);
  EXPECT_FALSE(client.response(client.first).ended());
  client.session.Consume(wire::Succeed(client.first, wire::Message("answer")));
  EXPECT_EQ(client.response(client.first).TakeOnlyMessage(), "answer");
}

TEST(Http2SessionTest, SendsNoMoreThanTheWindowAllows) {
  Http2Session session("localhost", {});
  const int32_t id = session.Open("/test/Call", "");
  session.Queue(id, Outgoing(std::string(100'000, 'x')), /*last=*/true);
  const size_t framed = session.stream(id).outgoing.size();
  std::string sent;
  session.Produce(sent, /*limit=*/1 << 20);
  EXPECT_EQ(session.stream(id).outgoing.size(), framed - NGHTTP2_INITIAL_WINDOW_SIZE);

  const auto widen = [](int32_t stream, uint32_t bytes) {
    return wire::Frame(NGHTTP2_WINDOW_UPDATE, 0, stream, wire::BigEndian(bytes));
  };
  session.Consume(wire::EmptySettings() + widen(0, 1000) + widen(id, 10));
  session.Produce(sent, /*limit=*/1 << 20);
  EXPECT_EQ(session.stream(id).outgoing.size(), framed - NGHTTP2_INITIAL_WINDOW_SIZE - 10);
}

}  // namespace
}  // namespace kerf::transport
