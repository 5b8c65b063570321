#pragma once

#include <string>

#include "client/transport/remote_graph.h"
#include "tests/unit/client/scripted_peer.h"
#include "tests/unit/client/wire.h"

// What a ScriptedPeer needs to stand in for kerfd.
namespace kerf::transport {

// The graph's name is its affinity, so a script can tell graphs apart by that header.
inline std::string PayloadOf(std::string_view name) {
  return wire::BytesField(7450, wire::BytesField(5, name));
}

inline std::string GrantFrames(int32_t stream) {
  const std::string grant = wire::BytesField(1, "m:0") + wire::IntField(5, /*max_run_bytes*/ 16);
  return wire::ResponseHeaders(stream) + wire::Data(stream, wire::Message(grant));
}

// Lacks the weights that it is asked about, grants each lease, and answers each run with "y".
inline ScriptedPeer::Reply Healthy(const ScriptedPeer::Request& request) {
  if (request.method == "AcquireGraph") return {GrantFrames(request.stream), /*stays_open=*/true};
  if (request.method == "FindMissingWeights") return {wire::Succeed(request.stream, request.body)};
  const std::string outputs = wire::TensorMetadata("out", "UINT8", {1}) + wire::RawOutput("y");
  return {
      wire::Succeed(request.stream, wire::Message(request.method == "ModelInfer" ? outputs : ""))};
}

// With no reason, as kerfd 0.1 refuses.
inline ScriptedPeer::Reply Refuse(const ScriptedPeer::Request& request, Code code,
                                  const std::string& reason = "") {
  wire::Fields trailers = {{"grpc-message", "refused"}};
  if (!reason.empty())
    trailers.insert(trailers.end(), {{"kerf-request-id", "r1"}, {"kerf-reason", reason}});
  return {wire::TrailersOnly(request.stream, std::to_string(static_cast<int>(code)), trailers)};
}

inline std::string OutputOf(RemoteGraph& graph) {
  std::string bytes;
  graph.Run({}, [&](const TensorView& output) { bytes += output.bytes; });
  return bytes;
}

}  // namespace kerf::transport
