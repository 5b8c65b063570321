#include "server/rpc/http.h"

#include <microhttpd.h>

#include "base/address.h"
#include "base/status.h"
#include "base/text.h"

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
  const std::vector<SocketAddress> resolved = Resolve(address);
  if (resolved.empty() || IsUnixAddress(address)) {
    return Invalid("--http %s is not a HOST:PORT that resolves", Quote(address));
  }
  const unsigned flags = MHD_USE_AUTO_INTERNAL_THREAD |
                         (resolved[0].family() == AF_INET6 ? MHD_USE_IPv6 : MHD_NO_FLAG);
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(sources)));
  server->daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, Answer, &server->sources_,
                                     MHD_OPTION_SOCK_ADDR, resolved[0].get(),
                                     MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  if (server->daemon_ == nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "cannot serve HTTP on %s; if another process does, choose another --http",
                 Quote(address));
  }
  server->address_ =
      WithPort(address, MHD_get_daemon_info(server->daemon_, MHD_DAEMON_INFO_BIND_PORT)->port);
  return server;
}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

}  // namespace kerf
