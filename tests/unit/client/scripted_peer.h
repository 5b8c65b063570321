#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/transport/settings.h"

namespace kerf::transport {

// An HTTP/2 server on a Unix socket of its own. nghttp2 reads the requests and answers pings, and a
// script writes the responses as raw frames. Thread-safe.
class ScriptedPeer {
 public:
  struct Request {
    int32_t stream = 0;
    // The last part of the path.
    std::string method;
    std::map<std::string, std::string> headers;
    std::string body;
    // How many of this method came before it.
    int ordinal = 0;
  };

  struct Reply {
    std::string frames;
    // The stream counts among open_streams() until the client cancels it or the connection ends.
    bool stays_open = false;
    bool hang_up = false;
  };

  // Called on the peer's thread. It must not call the peer.
  using Script = std::function<Reply(const Request&)>;

  struct Options {
    // Of each stream, for flow control.
    uint32_t window = 65'535;
    uint32_t max_streams = 1000;
    // Replies to a request's headers, without waiting for its body.
    bool replies_early = false;
  };

  explicit ScriptedPeer(Script script);
  ScriptedPeer(Script script, Options options);
  ~ScriptedPeer();

  Settings settings(std::chrono::milliseconds timeout = std::chrono::seconds(20)) const;

  std::vector<Request> requests(std::string_view method) const;
  int open_streams() const;
  int open_connections() const;
  int accepted_connections() const;
  int ping_acks() const;

  void SendToAll(const std::string& frames);
  void SendOnOpenStreams(const std::function<std::string(int32_t)>& frames, bool stay_open);
  // Closes all connections before it returns.
  void HangUp();
  // While it is not, new connections fail.
  void SetReachable(bool reachable);
  // While it is, it reads nothing and so answers no ping.
  void SetFrozen(bool frozen);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace kerf::transport
