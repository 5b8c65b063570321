#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/api/credentials.h"
#include "client/transport/outgoing.h"
#include "client/transport/rpc_error.h"

struct nghttp2_session;

namespace kerf::transport {

// gRPC calls as HTTP/2 streams: bytes in, bytes out, with no socket and no lock.
class Http2Session {
 public:
  struct Stream {
    bool sending() const { return outgoing.size() > 0; }
    void Receive(std::string_view bytes);
    // The next message, if all of it has arrived.
    std::optional<std::string> TakeMessage();
    RpcError Failure() const { return {code, error, has_status}; }

    Outgoing outgoing;
    bool last_outgoing = false;
    // Of the message that is arriving.
    std::string prefix;
    std::string incoming;
    std::list<std::string> arrived;
    bool closed = false;
    bool has_status = false;
    // What a stream that closes without a grpc-status amounts to.
    Code code = Code::kUnavailable;
    std::string error = "the call was cut off";
  };

  Http2Session(std::string authority, Credentials credentials);

  // Returns the stream's id. `affinity` must be fit for a header.
  int32_t Open(std::string_view method, std::string_view affinity);
  Stream& stream(int32_t id) { return streams_.at(id); }
  // The stream must not be sending.
  void Queue(int32_t id, Outgoing message, bool last);
  // Cancels the call if it is still open.
  void Close(int32_t id);
  void Ping();

  // False once the server has sent GOAWAY.
  bool AcceptsCalls() const;

  // These throw if the peer breaks the protocol.
  void Consume(std::string_view received);
  // Appends what is ready to be sent, until `buffer` holds about `limit` bytes.
  void Produce(std::string& buffer, size_t limit);

 private:
  struct Callbacks;

  std::string authority_;
  Credentials credentials_;
  std::map<int32_t, Stream> streams_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
};

}  // namespace kerf::transport
