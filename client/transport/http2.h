#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "client/api/credentials.h"
#include "client/transport/outgoing.h"
#include "client/transport/response.h"

struct nghttp2_session;

namespace kerf::transport {

// gRPC calls as HTTP/2 streams: bytes in, bytes out, with no socket and no lock.
class Http2Session {
 public:
  struct Stream {
    bool sending() const { return outgoing.size() > 0; }

    Outgoing outgoing;
    bool last_outgoing = false;
    Response response;
    // In both directions. The response can end sooner.
    bool closed = false;
  };

  Http2Session(std::string authority, Credentials credentials);

  // Returns the stream's id. `affinity` must be fit for a header. Throws unless it has room.
  int32_t Open(std::string_view method, std::string_view affinity);
  Stream& stream(int32_t id) { return streams_.at(id); }
  // The stream must not be sending. Throws if gRPC cannot frame a message of that size.
  void Queue(int32_t id, Outgoing message, bool last);
  // Cancels the call if it is still open.
  void Close(int32_t id);
  void Ping();

  // False once the server has sent GOAWAY.
  bool AcceptsCalls() const;
  // Whether the server allows another stream. Leases never end, so no call waits for one.
  bool HasRoom() const { return streams_.size() < MostStreams(); }

  // These throw if the peer breaks the protocol.
  void Consume(std::string_view received);
  // Appends what is ready to be sent, until `buffer` holds about `limit` bytes.
  void Produce(std::string& buffer, size_t limit);
  // Throws if all has been produced and nothing more would be read, as after a protocol error.
  void RequireAlive() const;

 private:
  struct Callbacks;

  size_t MostStreams() const;
  // Cuts off the calls that nghttp2 holds back, since the server has lowered its limit.
  void RefuseWaitingStreams();

  std::string authority_;
  Credentials credentials_;
  std::map<int32_t, Stream> streams_;
  bool goaway_received_ = false;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
};

}  // namespace kerf::transport
