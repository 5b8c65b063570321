// What a peer can send to the runtime client. It needs no seeds: an input is also read as a list of
// frames, of which most are well formed.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "client/transport/http2.h"
#include "client/transport/messages.h"
#include "tests/fuzz/entry_point.h"
#include "tests/unit/client/wire.h"

namespace kerf::fuzz {
namespace {

using transport::Code;
using transport::RpcError;

// The second call is still sending.
constexpr std::array<int32_t, 2> kStreams = {1, 3};

void CheckOutput(const TensorView& output, std::string_view message) {
  // A host allocates by the shape, and copies the bytes. A double cannot wrap around.
  double size = Info(output.dtype).bits / 8.0;
  for (const int64_t dim : output.dims) {
    Require(dim >= 0, "a dimension is negative");
    size *= static_cast<double>(dim);
  }
  Require(size == static_cast<double>(output.bytes.size()), "a shape disagrees with its bytes");
  Require(message.find(output.bytes) != std::string_view::npos, "an output is not in its message");
}

void Decode(std::string_view message) {
  const auto attempt = [](const auto& decode) {
    try {
      decode();
    } catch (const RpcError& error) {
      Require(error.code() == Code::kInternal, "a malformed message would be asked for again");
    }
  };
  transport::AffinityOfPayload(message);
  attempt([&] { transport::DecodeAcquire(message); });
  attempt([&] { transport::DecodeFindMissing(message); });
  attempt([&] {
    transport::DecodeInfer(message,
                           [&](const TensorView& output) { CheckOutput(output, message); });
  });
}

// All that callers would learn from `bytes`, if they arrived in reads of that size.
std::vector<std::string> Outcome(std::string_view bytes, size_t read_size) {
  transport::Http2Session session("localhost", {});
  for (const int32_t id : kStreams) {
    Require(session.Open("/fuzz/Call", "") == id, "the frames are for other streams");
    session.Queue(id, transport::Outgoing("request"), /*last=*/id == kStreams[0]);
  }
  std::string sent;
  session.Produce(sent, /*limit=*/1 << 20);
  try {
    for (size_t offset = 0; offset < bytes.size(); offset += read_size)
      session.Consume(bytes.substr(offset, read_size));
    session.Produce(sent, /*limit=*/1 << 20);
    session.RequireAlive();
  } catch (const RpcError& error) {
    Require(error.code() == Code::kUnavailable, "a broken connection is not UNAVAILABLE");
  }

  std::vector<std::string> outcome;
  for (const int32_t id : kStreams) {
    transport::Response& response = session.stream(id).response;
    Require(response.ended() || !session.stream(id).closed, "a caller would wait forever");
    while (const std::optional<std::string> message = response.TakeMessage()) {
      Decode(*message);
      outcome.push_back(*message);
    }
    if (response.ended()) {
      const RpcError error = response.Failure();
      Require(error.code() > Code::kOk && error.code() <= Code::kUnauthenticated,
              "a failure's code is not one of gRPC's");
      Require(Printable(error.what()) == error.what(), "a failure's text is not printable");
      outcome.push_back(std::to_string(static_cast<int>(error.code())) + error.what());
    }
    outcome.emplace_back(response.ended() ? "ended" : "open");
    session.Close(id);
  }
  return outcome;
}

// Each step is a byte that chooses a frame and its stream, a size, and that many bytes.
std::string Frames(std::string_view steps) {
  constexpr auto kNames = std::to_array<const char*>(
      {":status", "content-type", "grpc-status", "grpc-message", "kerf-reason", "kerf-request-id"});
  std::string frames = wire::EmptySettings();
  while (steps.size() >= 2) {
    const auto choice = static_cast<uint8_t>(steps[0]);
    const std::string bytes(steps.substr(2, static_cast<uint8_t>(steps[1]) % 64));
    steps.remove_prefix(2 + bytes.size());
    const int32_t id = kStreams[choice % 2];
    const uint8_t variant = choice / 16;
    const wire::Fields field = {{kNames[variant % kNames.size()], bytes}};
    switch (choice / 2 % 8) {
      case 0:
        frames += wire::ResponseHeaders(id);
        break;
      case 1:
        frames += wire::Headers(id, field, variant / 8);
        break;
      case 2:
        frames += wire::Trailers(id, std::to_string(variant), field);
        break;
      case 3:
        frames += wire::Data(id, bytes, variant);
        break;
      case 4:
        frames += wire::Data(id, wire::Message(bytes));
        break;
      case 5:
        frames +=
            wire::Data(id, wire::Message(wire::TensorMetadata(
                                             "y", AllDTypes()[variant].inference_name,
                                             {bytes.begin(), bytes.begin() + (bytes.size() / 8)}) +
                                         wire::RawOutput(bytes)));
        break;
      case 6:
        frames += wire::Frame(variant, 0, id, bytes);
        break;
      default:
        frames += wire::Frame(variant, 0, 0, bytes);
    }
  }
  return frames;
}

}  // namespace

void Check(std::string_view bytes) {
  Decode(bytes);
  for (const std::string& received : {std::string(bytes), Frames(bytes)}) {
    Require(Outcome(received, received.size()) == Outcome(received, 1 + (bytes.size() % 7)),
            "the outcome depends on how the bytes were split");
  }
}

}  // namespace kerf::fuzz

// No script seeds this target, so nothing else makes its corpus's folder.
// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer finds it by name.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::string flag = "-create_missing_dirs=1";
  static std::vector<char*> arguments(*argv, *argv + *argc);
  arguments.insert(arguments.end(), {flag.data(), nullptr});
  *argv = arguments.data();
  ++*argc;
  return 0;
}
