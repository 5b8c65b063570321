#include "client/transport/http2.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>

#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "base/text.h"

namespace kerf::transport {
namespace {

constexpr uint32_t kMaxFrameSize = 1 << 20;

std::string_view Text(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv Header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

template <typename T>
T Checked(T result) {
  if (result >= 0) return result;
  throw RpcError(Code::kUnavailable, std::string("it does not speak gRPC as expected: ") +
                                         nghttp2_strerror(static_cast<int>(result)));
}

}  // namespace

struct Http2Session::Callbacks {
  static Stream* Find(void* self, int32_t id) {
    auto& streams = static_cast<Http2Session*>(self)->streams_;
    const auto found = streams.find(id);
    return found == streams.end() ? nullptr : &found->second;
  }

  // No exception may pass through nghttp2, which is C.
  template <typename Action>
  static int OnStream(void* self, int32_t id, Action action) {
    try {
      if (Stream* stream = Find(self, id)) action(*stream);
      return 0;
    } catch (const std::exception&) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                      void* self) {
    return OnStream(self, frame->hd.stream_id, [&](Stream& stream) {
      stream.response.AddHeader(Text(name, name_size), Text(value, value_size));
    });
  }

  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t id,
                    const uint8_t* data, size_t size, void* self) {
    return OnStream(self, id, [&](Stream& stream) { stream.response.AddData(Text(data, size)); });
  }

  // The end of the response ends a call, even one that we are still sending on.
  static int OnFrame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* self) {
    if (frame->hd.type == NGHTTP2_GOAWAY) static_cast<Http2Session*>(self)->goaway_received_ = true;
    return OnStream(self, frame->hd.stream_id, [&](Stream& stream) {
      const bool ends = (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
      if (frame->hd.type == NGHTTP2_HEADERS) stream.response.EndHeaders(ends);
      if (frame->hd.type == NGHTTP2_DATA && ends) stream.response.CutOff();
    });
  }

  static int OnClose(nghttp2_session* /*session*/, int32_t id, uint32_t /*error*/, void* self) {
    return OnStream(self, id, [](Stream& stream) {
      stream.closed = true;
      stream.response.CutOff();
    });
  }

  static nghttp2_ssize OnReadBody(nghttp2_session* /*session*/, int32_t id, uint8_t* buffer,
                                  size_t capacity, uint32_t* flags, nghttp2_data_source* /*source*/,
                                  void* self) {
    Stream* stream = Find(self, id);
    if (stream == nullptr || !stream->sending()) return NGHTTP2_ERR_DEFERRED;
    const size_t size = stream->outgoing.TakeInto({reinterpret_cast<char*>(buffer), capacity});
    if (!stream->sending() && stream->last_outgoing) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<nghttp2_ssize>(size);
  }
};

Http2Session::Http2Session(std::string authority, Credentials credentials)
    : authority_(std::move(authority)),
      credentials_(std::move(credentials)),
      session_(nullptr, nghttp2_session_del) {
  nghttp2_session_callbacks* callbacks = nullptr;
  Checked(nghttp2_session_callbacks_new(&callbacks));
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::OnHeader);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::OnData);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::OnFrame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::OnClose);
  nghttp2_session* session = nullptr;
  const int created = nghttp2_session_client_new(&session, callbacks, this);
  nghttp2_session_callbacks_del(callbacks);
  Checked(created);
  session_.reset(session);

  // We take whatever arrives at once, so flow control would only slow large outputs down.
  const auto settings = std::to_array<nghttp2_settings_entry>({
      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMaxFrameSize},
  });
  Checked(nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings.data(), settings.size()));
  Checked(nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0,
                                                NGHTTP2_MAX_WINDOW_SIZE));
}

int32_t Http2Session::Open(std::string_view method, std::string_view affinity) {
  if (!HasRoom()) throw RpcError(Code::kUnavailable, "it allows no more calls on a connection");
  std::vector headers = {Header(":method", "POST"),
                         Header(":scheme", credentials_.uses_tls() ? "https" : "http"),
                         Header(":path", method),
                         Header(":authority", authority_),
                         Header("te", "trailers"),
                         Header("content-type", "application/grpc"),
                         Header("kerf-affinity", affinity)};
  if (!credentials_.authorization.empty())
    headers.push_back(Header("authorization", credentials_.authorization));
  const nghttp2_data_provider2 body{.read_callback = Callbacks::OnReadBody};
  const int32_t id = Checked(nghttp2_submit_request2(session_.get(), nullptr, headers.data(),
                                                     headers.size(), &body, nullptr));
  streams_.try_emplace(id);
  return id;
}

void Http2Session::Queue(int32_t id, Outgoing message, bool last) {
  if (message.size() > std::numeric_limits<uint32_t>::max()) {
    throw RpcError(Code::kResourceExhausted,
                   "a request of " + FormatBytes(message.size()) + " is too large for a message");
  }
  Stream& target = stream(id);
  const uint32_t size = htonl(static_cast<uint32_t>(message.size()));
  message.Prepend(std::string(1, '\0').append(reinterpret_cast<const char*>(&size), sizeof(size)));
  target.outgoing = std::move(message);
  target.last_outgoing = last;
  nghttp2_session_resume_data(session_.get(), id);  // Fails harmlessly if it was not waiting.
}

void Http2Session::Close(int32_t id) {
  if (!stream(id).closed) {
    nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
  }
  streams_.erase(id);
}

void Http2Session::Ping() {
  Checked(nghttp2_submit_ping(session_.get(), NGHTTP2_FLAG_NONE, nullptr));
}

bool Http2Session::AcceptsCalls() const {
  return nghttp2_session_check_request_allowed(session_.get()) != 0;
}

void Http2Session::Consume(std::string_view received) {
  Checked(nghttp2_session_mem_recv2(
      session_.get(), reinterpret_cast<const uint8_t*>(received.data()), received.size()));
  if (streams_.size() > MostStreams()) RefuseWaitingStreams();
}

size_t Http2Session::MostStreams() const {
  return nghttp2_session_get_remote_settings(session_.get(),
                                             NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

void Http2Session::RefuseWaitingStreams() {
  for (auto& [id, stream] : streams_) {
    if (nghttp2_session_find_stream(session_.get(), id) == nullptr) stream.response.CutOff();
  }
}

void Http2Session::Produce(std::string& buffer, size_t limit) {
  while (buffer.size() < limit) {
    const uint8_t* data = nullptr;
    const nghttp2_ssize size = Checked(nghttp2_session_mem_send2(session_.get(), &data));
    if (size == 0) return;
    buffer += Text(data, size);
  }
}

void Http2Session::RequireAlive() const {
  nghttp2_session* session = session_.get();
  if (nghttp2_session_want_read(session) != 0 || nghttp2_session_want_write(session) != 0) return;
  throw RpcError(Code::kUnavailable, goaway_received_ ? "it closed the connection"
                                                      : "it does not speak HTTP/2 as expected");
}

}  // namespace kerf::transport
