#include "tests/unit/client/scripted_peer.h"

#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "base/address.h"
#include "base/file_descriptor.h"

namespace kerf::transport {
namespace {

using Request = ScriptedPeer::Request;
using Reply = ScriptedPeer::Reply;

void Require(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

std::string Text(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

// One accepted connection.
class Session {
 public:
  Session(FileDescriptor socket, const ScriptedPeer::Options& options)
      : socket_(std::move(socket)), replies_early_(options.replies_early) {
    nghttp2_session_callbacks* callbacks = nullptr;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, OnHeader);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, OnData);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, OnFrame);
    nghttp2_session_server_new(&session_, callbacks, this);
    nghttp2_session_callbacks_del(callbacks);
    const auto settings = std::to_array<nghttp2_settings_entry>(
        {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, options.window},
         {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, options.max_streams}});
    nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
    Flush();
  }
  ~Session() {
    // A forked child may hold a copy of the descriptor.
    shutdown(socket_.get(), SHUT_RDWR);
    nghttp2_session_del(session_);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  int fd() const { return socket_.get(); }

  // False once the connection is over.
  bool Serve(const std::function<Reply(Request)>& answer) {
    std::array<uint8_t, 65'536> buffer;
    const ssize_t size = recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    if (nghttp2_session_mem_recv2(session_, buffer.data(), size) < 0) return false;
    Flush();
    for (Request& request : std::exchange(ready_, {})) {
      const int32_t stream = request.stream;
      const Reply reply = answer(std::move(request));
      if (reply.stays_open && !cancelled_.contains(stream)) open_streams.insert(stream);
      Send(reply.frames);
      if (reply.hang_up) return false;
    }
    return true;
  }

  // The socket blocks, so this sends all unless the client has gone.
  void Send(std::string_view bytes) const { send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  std::set<int32_t> open_streams;
  int ping_acks = 0;

 private:
  void Flush() {
    const uint8_t* data = nullptr;
    nghttp2_ssize size = 0;
    while ((size = nghttp2_session_mem_send2(session_, &data)) > 0) Send(Text(data, size));
  }

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                      void* self) {
    Request& request = static_cast<Session*>(self)->arriving_[frame->hd.stream_id];
    request.headers[Text(name, name_size)] = Text(value, value_size);
    return 0;
  }

  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t stream,
                    const uint8_t* data, size_t size, void* self) {
    static_cast<Session*>(self)->arriving_[stream].body += Text(data, size);
    return 0;
  }

  static int OnFrame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* pointer) {
    Session& self = *static_cast<Session*>(pointer);
    const nghttp2_frame_hd& head = frame->hd;
    if (head.type == NGHTTP2_PING && (head.flags & NGHTTP2_FLAG_ACK) != 0) ++self.ping_acks;
    if (head.type == NGHTTP2_RST_STREAM) {
      self.open_streams.erase(head.stream_id);
      self.cancelled_.insert(head.stream_id);
    }
    const bool ends = head.type == NGHTTP2_DATA && (head.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    if (self.replies_early_ ? head.type == NGHTTP2_HEADERS : ends) {
      Request& request = self.ready_.emplace_back(std::move(self.arriving_[head.stream_id]));
      self.arriving_.erase(head.stream_id);
      const std::string& path = request.headers[":path"];
      request.method = path.substr(path.rfind('/') + 1);
      request.stream = head.stream_id;
    }
    return 0;
  }

  FileDescriptor socket_;
  bool replies_early_;
  nghttp2_session* session_ = nullptr;
  std::map<int32_t, Request> arriving_;
  std::vector<Request> ready_;
  std::set<int32_t> cancelled_;
};

}  // namespace

class ScriptedPeer::State {
 public:
  State(Script script, Options options) : script_(std::move(script)), options_(options) {
    Require(mkdtemp(folder_.data()) != nullptr);
    const SocketAddress address = Resolve("unix:" + path(/*reachable=*/true)).at(0);
    Require(bind(listener_.get(), address.get(), address.size) == 0);
    Require(listen(listener_.get(), SOMAXCONN) == 0);
    thread_ = std::thread([this] {
      while (!stopping_) Step();
    });
  }

  ~State() {
    stopping_ = true;
    thread_.join();
    for (const bool reachable : {true, false}) unlink(path(reachable).c_str());
    rmdir(folder_.c_str());
  }

  std::string path(bool reachable) const { return folder_ + (reachable ? "/socket" : "/hidden"); }

  std::mutex mutex;
  std::list<Session> sessions;
  std::map<std::string, std::vector<Request>> requests;
  int accepted = 0;
  bool frozen = false;

 private:
  void Step() {
    std::vector<pollfd> watched;
    std::unique_lock lock(mutex);
    if (!frozen) {
      watched.push_back({listener_.get(), POLLIN, 0});
      for (const Session& session : sessions) watched.push_back({session.fd(), POLLIN, 0});
    }
    lock.unlock();
    poll(watched.data(), watched.size(), /*timeout=*/5);
    lock.lock();
    if (frozen) return;
    if (FileDescriptor socket(accept(listener_.get(), nullptr, nullptr)); socket.get() >= 0) {
      sessions.emplace_back(std::move(socket), options_);
      ++accepted;
    }
    const auto answer = [this](Request request) {
      std::vector<Request>& same_method = requests[request.method];
      request.ordinal = static_cast<int>(same_method.size());
      return script_(same_method.emplace_back(std::move(request)));
    };
    sessions.remove_if([&](Session& session) { return !session.Serve(answer); });
  }

  const Script script_;
  const Options options_;
  // Not under $TMPDIR, which may be too long for a socket's path.
  std::string folder_ = P_tmpdir "/kerf-peer-XXXXXX";
  FileDescriptor listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0)};
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

ScriptedPeer::ScriptedPeer(Script script) : ScriptedPeer(std::move(script), Options()) {}

ScriptedPeer::ScriptedPeer(Script script, Options options)
    : state_(std::make_unique<State>(std::move(script), options)) {}

ScriptedPeer::~ScriptedPeer() = default;

Settings ScriptedPeer::settings(std::chrono::milliseconds timeout) const {
  return {.address = "unix:" + state_->path(/*reachable=*/true), .timeout = timeout};
}

std::vector<Request> ScriptedPeer::requests(std::string_view method) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->requests[std::string(method)];
}

int ScriptedPeer::open_streams() const {
  const std::scoped_lock lock(state_->mutex);
  int count = 0;
  for (const Session& session : state_->sessions) count += std::ssize(session.open_streams);
  return count;
}

int ScriptedPeer::open_connections() const {
  const std::scoped_lock lock(state_->mutex);
  return static_cast<int>(state_->sessions.size());
}

int ScriptedPeer::accepted_connections() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->accepted;
}

int ScriptedPeer::ping_acks() const {
  const std::scoped_lock lock(state_->mutex);
  int count = 0;
  for (const Session& session : state_->sessions) count += session.ping_acks;
  return count;
}

void ScriptedPeer::SendToAll(const std::string& frames) {
  const std::scoped_lock lock(state_->mutex);
  for (const Session& session : state_->sessions) session.Send(frames);
}

void ScriptedPeer::SendOnOpenStreams(const std::function<std::string(int32_t)>& frames,
                                     bool stay_open) {
  const std::scoped_lock lock(state_->mutex);
  for (Session& session : state_->sessions) {
    for (const int32_t stream : session.open_streams) session.Send(frames(stream));
    if (!stay_open) session.open_streams.clear();
  }
}

void ScriptedPeer::HangUp() {
  const std::scoped_lock lock(state_->mutex);
  state_->sessions.clear();
}

void ScriptedPeer::SetReachable(bool reachable) {
  Require(std::rename(state_->path(!reachable).c_str(), state_->path(reachable).c_str()) == 0);
}

void ScriptedPeer::SetFrozen(bool frozen) {
  const std::scoped_lock lock(state_->mutex);
  state_->frozen = frozen;
}

}  // namespace kerf::transport
