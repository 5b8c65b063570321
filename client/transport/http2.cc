#include "client/transport/http2.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>

#include <array>
#include <charconv>
#include <cstring>
#include <utility>
#include <vector>

#include "base/text.h"

namespace kerf::transport {
namespace {

// A gRPC message starts with a compression flag and a big-endian size.
constexpr size_t kPrefixSize = 5;
// A peer that is not kerfd may send text, which reads as a huge size.
constexpr uint32_t kMaxReservedBytes = 64 << 20;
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

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                      void* self) {
    Stream* stream = Find(self, frame->hd.stream_id);
    if (stream == nullptr) return 0;
    const std::string_view key = Text(name, name_size);
    const std::string_view text = Text(value, value_size);
    if (key == "grpc-status") {
      auto code = static_cast<uint8_t>(Code::kInternal);
      std::from_chars(text.begin(), text.end(), code);
      stream->code = static_cast<Code>(code);
      stream->has_status = true;
    } else if (key == "grpc-message") {
      stream->error = Printable(PercentDecode(text));
    } else if (key == ":status" && text != "200") {
      stream->error = "it answered with HTTP status " + Printable(text);
    }
    return 0;
  }

  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t id,
                    const uint8_t* data, size_t size, void* self) {
    if (Stream* stream = Find(self, id)) stream->Receive(Text(data, size));
    return 0;
  }

  static int OnFrame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* self) {
    // The trailers end a call, even one that we are still sending on.
    const bool ends =
        frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    return ends ? OnClose(nullptr, frame->hd.stream_id, 0, self) : 0;
  }

  static int OnClose(nghttp2_session* /*session*/, int32_t id, uint32_t /*error*/, void* self) {
    if (Stream* stream = Find(self, id)) stream->closed = true;
    return 0;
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

void Http2Session::Stream::Receive(std::string_view bytes) {
  const auto fill = [&](std::string& target, size_t size) {
    const std::string_view part = bytes.substr(0, size - target.size());
    bytes.remove_prefix(part.size());
    return (target += part).size() == size;
  };
  while (fill(prefix, kPrefixSize)) {
    uint32_t size = 0;
    std::memcpy(&size, prefix.data() + 1, sizeof(size));
    incoming.reserve(std::min(ntohl(size), kMaxReservedBytes));
    if (!fill(incoming, ntohl(size))) return;
    arrived.push_back(std::exchange(incoming, {}));
    prefix.clear();
  }
}

std::optional<std::string> Http2Session::Stream::TakeMessage() {
  if (arrived.empty()) return std::nullopt;
  std::string message = std::move(arrived.front());
  arrived.pop_front();
  return message;
}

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
  Stream& target = stream(id);
  const uint32_t size = htonl(static_cast<uint32_t>(message.size()));
  message.Prepend(std::string(1, '\0').append(reinterpret_cast<const char*>(&size), sizeof(size)));
  target.outgoing = std::move(message);
  target.last_outgoing = last;
  nghttp2_session_resume_data(session_.get(), id);  // Fails harmlessly if it was not waiting.
}

void Http2Session::Close(int32_t id) {
  const Stream& call = stream(id);
  if (!call.closed || call.sending() || !call.last_outgoing) {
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
}

void Http2Session::Produce(std::string& buffer, size_t limit) {
  while (buffer.size() < limit) {
    const uint8_t* data = nullptr;
    const nghttp2_ssize size = Checked(nghttp2_session_mem_send2(session_.get(), &data));
    if (size == 0) return;
    buffer += Text(data, size);
  }
}

}  // namespace kerf::transport
