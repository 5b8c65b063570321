#include "server/rpc/http.h"

#include <fcntl.h>
#include <microhttpd.h>

#include "base/address.h"
#include "base/status.h"
#include "base/text.h"
#include "server/rpc/listener.h"

namespace kerf {
namespace {

constexpr unsigned kIdleSeconds = 30;

std::pair<unsigned, std::string> Route(const HttpServer::Sources& sources, std::string_view method,
                                       std::string_view path) {
  if (method != "GET" && method != "HEAD") return {MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n"};
  if (path == "/metrics") return {MHD_HTTP_OK, sources.metrics()};
  if (path == "/healthz") return {MHD_HTTP_OK, "ok\n"};
  if (path != "/readyz") return {MHD_HTTP_NOT_FOUND, "try /metrics, /healthz or /readyz\n"};
  if (sources.ready()) return {MHD_HTTP_OK, "ready\n"};
  return {MHD_HTTP_SERVICE_UNAVAILABLE, "not ready\n"};
}

MHD_Result Answer(void* sources, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*body*/, size_t* /*body_size*/,
                  void** /*state*/) {
  const auto [code, text] = Route(*static_cast<HttpServer::Sources*>(sources), method, path);
  MHD_Response* response = MHD_create_response_from_buffer_copy(text.size(), text.data());
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  const MHD_Result result = MHD_queue_response(connection, code, response);
  MHD_destroy_response(response);
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                              Sources sources) {
  if (IsUnixAddress(address))
    return Invalid("--http %s is not a HOST:PORT that resolves", Quote(address));
  KERF_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address, "--http"));
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(sources)));
  // The daemon closes its own descriptor.
  server->daemon_ = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr,
                                     nullptr, Answer, &server->sources_, MHD_OPTION_LISTEN_SOCKET,
                                     fcntl(listener.socket.get(), F_DUPFD_CLOEXEC, 0),
                                     MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  if (server->daemon_ == nullptr)
    return absl::ResourceExhaustedError("cannot start the server for --http");
  server->address_ = std::move(listener.address);
  return server;
}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

}  // namespace kerf
