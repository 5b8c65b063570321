#include "server/rest/rest_server.h"

#include <microhttpd.h>
#include <poll.h>

#include <cstring>
#include <optional>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "server/rest/answer.h"
#include "server/rest/tls.h"
#include "server/rpc/open_calls.h"

namespace kerf {
namespace {

using Credentials = std::shared_ptr<const rest::Credentials>;

// Longer than nginx keeps an idle connection, so that it is the one to close it.
constexpr unsigned kIdleSeconds = 75;
constexpr unsigned kMostConnections = 8192;
constexpr size_t kConnectionBufferBytes = 128 << 10;
constexpr const char* kTls12AndLater = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";

// One request, from its headers to the end of its response.
struct Exchange {
  rest::Request request;
  bool keeps_body = false;
  int64_t received_bytes = 0;
  rest::Response response;
};

bool HasHungUp(int socket) {
  pollfd peer{.fd = socket, .events = POLLRDHUP};
  return poll(&peer, 1, 0) > 0;
}

// The response must last until the request is completed.
MHD_Result Send(MHD_Connection* connection, const rest::Response& response) {
  std::vector<MHD_IoVec> pieces;
  pieces.reserve(response.pieces.size());
  for (const std::string& piece : response.pieces) pieces.push_back({piece.data(), piece.size()});
  MHD_Response* sent =
      MHD_create_response_from_iovec(pieces.data(), pieces.size(), nullptr, nullptr);
  if (sent == nullptr) return MHD_NO;
  for (const auto& [name, value] : response.headers)
    MHD_add_response_header(sent, name.c_str(), value.c_str());
  const MHD_Result result = MHD_queue_response(connection, response.status, sent);
  MHD_destroy_response(sent);
  return result;
}

// A route is split before it is decoded.
size_t KeepEscapes(void* /*state*/, MHD_Connection* /*connection*/, char* text) {
  return std::strlen(text);
}

}  // namespace

class RestServer::State {
 public:
  explicit State(Service& service) : service_(service) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
  }

  absl::Status Start(const TlsFiles& tls) {
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_USE_NO_LISTEN_SOCKET;
    std::vector<MHD_OptionItem> options = {
        {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, nullptr},
        {MHD_OPTION_CONNECTION_LIMIT, kMostConnections, nullptr},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionBufferBytes, nullptr}};
    if (!tls.certificate.empty()) {
      KERF_ASSIGN_OR_RETURN(first_credentials_, watcher_.emplace(tls).Current());
      const rest::Credentials::Pem& pem = first_credentials_->pem();
      flags |= MHD_USE_TLS;
      options.push_back({MHD_OPTION_HTTPS_MEM_CERT, 0, const_cast<char*>(pem.certificate.c_str())});
      options.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, const_cast<char*>(pem.key.c_str())});
      options.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>(kTls12AndLater)});
    }
    options.push_back({MHD_OPTION_END, 0, nullptr});
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, OnRequest, this, MHD_OPTION_ARRAY,
                               options.data(), MHD_OPTION_NOTIFY_CONNECTION, OnConnection, this,
                               MHD_OPTION_NOTIFY_COMPLETED, OnCompleted, this,
                               MHD_OPTION_UNESCAPE_CALLBACK, KeepEscapes, nullptr, MHD_OPTION_END);
    return daemon_ != nullptr ? absl::OkStatus()
                              : absl::InternalError("cannot start the server for --rest");
  }

  MHD_Daemon* daemon() const { return daemon_; }
  const OpenCalls& open_calls() const { return open_calls_; }

 private:
  static void OnConnection(void* state, MHD_Connection* connection, void** kept,
                           MHD_ConnectionNotificationCode event) {
    State& self = *static_cast<State*>(state);
    if (!self.watcher_) return;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
      delete static_cast<Credentials*>(*kept);
      return;
    }
    const Credentials credentials = self.watcher_->Current().value_or(self.first_credentials_);
    credentials->ApplyTo(static_cast<gnutls_session_int*>(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session));
    *kept = new Credentials(credentials);
  }

  // It is called for the headers, for each piece of the body, and once more at its end.
  static MHD_Result OnRequest(void* state, MHD_Connection* connection, const char* path,
                              const char* method, const char* /*version*/, const char* piece,
                              size_t* piece_size, void** kept) {
    State& self = *static_cast<State*>(state);
    try {
      if (*kept == nullptr) return self.Begin(connection, {method, path}, *kept);
      Exchange& exchange = *static_cast<Exchange*>(*kept);
      if (*piece_size == 0) return self.Answer(connection, exchange);
      return self.Receive({piece, std::exchange(*piece_size, 0)}, exchange);
    } catch (const std::bad_alloc&) {
      return MHD_NO;
    }
  }

  static void OnCompleted(void* state, MHD_Connection* /*connection*/, void** kept,
                          MHD_RequestTerminationCode /*how*/) {
    if (*kept == nullptr) return;
    delete static_cast<Exchange*>(std::exchange(*kept, nullptr));
    static_cast<State*>(state)->open_calls_.End();
  }

  MHD_Result Begin(MHD_Connection* connection, rest::Request request, void*& kept) {
    request.header = [connection](const char* name) {
      const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
      return std::string_view(value == nullptr ? "" : value);
    };
    request.cancelled = std::bind_front(
        HasHungUp,
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    auto* exchange = new Exchange{std::move(request)};
    kept = exchange;
    open_calls_.Begin();
    uint64_t announced = 0;
    if (absl::SimpleAtoi(exchange->request.header("Content-Length"), &announced) &&
        std::cmp_greater(announced, limit())) {
      exchange->received_bytes = limit() + 1;
      return Answer(connection, *exchange);
    }
    exchange->keeps_body = rest::WantsBody(service_, exchange->request);
    // With room for the parser's padding. Pages that no piece reaches take no memory.
    if (exchange->keeps_body) exchange->request.body.reserve(announced + 128);
    return MHD_YES;
  }

  // A body that comes in chunks can be answered only at its end, so one past the limit is dropped
  // as it comes. One that does not end loses its connection.
  MHD_Result Receive(std::string_view piece, Exchange& exchange) const {
    exchange.received_bytes += std::ssize(piece);
    if (exchange.received_bytes > limit()) {
      exchange.request.body = std::string();
      exchange.request.body.shrink_to_fit();
    } else if (exchange.keeps_body) {
      exchange.request.body += piece;
    }
    return exchange.received_bytes - limit() > kMaxMessageBytes ? MHD_NO : MHD_YES;
  }

  MHD_Result Answer(MHD_Connection* connection, Exchange& exchange) {
    // The time of the call is not the client's silence.
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    exchange.response = rest::Answer(service_, exchange.request, exchange.received_bytes > limit());
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, kIdleSeconds);
    if (service_.phase != Service::Phase::kServing)
      exchange.response.headers.emplace_back("Connection", "close");
    return Send(connection, exchange.response);
  }

  int64_t limit() const { return service_.limits().run_bytes; }

  Service& service_;
  std::optional<rest::CredentialsWatcher> watcher_;
  Credentials first_credentials_;
  OpenCalls open_calls_;
  MHD_Daemon* daemon_ = nullptr;
};

absl::StatusOr<std::unique_ptr<RestServer>> RestServer::Start(Service& service,
                                                              const TlsFiles& tls) {
  auto state = std::make_unique<State>(service);
  KERF_RETURN_IF_ERROR(state->Start(tls));
  return std::unique_ptr<RestServer>(new RestServer(std::move(state)));
}

RestServer::RestServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

RestServer::~RestServer() = default;

void RestServer::Adopt(FileDescriptor connection, const SocketAddress& peer) {
  MHD_add_connection(state_->daemon(), connection.Release(), peer.get(), peer.size);
}

void RestServer::Drain(std::chrono::steady_clock::time_point since) {
  state_->open_calls().Drain(since);
}

}  // namespace kerf
