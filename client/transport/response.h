#pragma once

#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "client/transport/rpc_error.h"

namespace kerf::transport {

// The answer to one gRPC call, assembled from what arrives on its HTTP/2 stream. Whatever arrives
// after its end is ignored.
class Response {
 public:
  void AddHeader(std::string_view name, std::string_view value);
  // Only the block of headers that ends the stream holds the call's status.
  void EndHeaders(bool ends_stream);
  void AddData(std::string_view bytes);
  // For a stream that has ended without trailers.
  void CutOff();

  bool ended() const { return ended_; }
  // The next message, if all of it has arrived.
  std::optional<std::string> TakeMessage();

  // These are for a response that has ended. The first throws unless the call has succeeded with
  // one message.
  std::string TakeOnlyMessage();
  // Why no message is left to come.
  RpcError Failure() const;

 private:
  struct Trailers {
    std::optional<Code> code;
    std::string message;
    ErrorDetails details;
  };

  void ReadMessages(std::string_view bytes);
  void End(std::optional<RpcError> error);

  Trailers trailers_;
  // What is wrong with an answer that is not gRPC's, such as a proxy's error page.
  std::string http_error_;
  Code code_if_cut_off_ = Code::kUnavailable;
  // Of the message that is arriving.
  std::string prefix_;
  std::string partial_;
  std::list<std::string> messages_;
  bool ended_ = false;
  std::optional<RpcError> error_;
};

}  // namespace kerf::transport
