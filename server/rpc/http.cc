#include "server/rpc/http.h"

#include <microhttpd.h>

#include "absl/strings/str_cat.h"

namespace kerf {
namespace {

constexpr unsigned kIdleSeconds = 30;

std::pair<unsigned, std::string> Route(const HttpServer::Sources& sources, std::string_view method,
                                       std::string_view path) {
  if (method != "GET" && method != "HEAD") return {MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n"};
  if (path == "/metrics") return {MHD_HTTP_OK, sources.metrics()};
  if (path == "/healthz") return {MHD_HTTP_OK, "ok\n"};
  if (path != "/readyz") return {MHD_HTTP_NOT_FOUND, "try /metrics, /healthz or /readyz\n"};
  const absl::Status ready = sources.ready();
  if (ready.ok()) return {MHD_HTTP_OK, "ready\n"};
  return {MHD_HTTP_SERVICE_UNAVAILABLE, absl::StrCat("not ready: ", ready.message(), "\n")};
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

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Sources sources) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(sources)));
  server->daemon_ = MHD_start_daemon(
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET, 0, nullptr, nullptr,
      Answer, &server->sources_, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  if (server->daemon_ == nullptr)
    return absl::ResourceExhaustedError("cannot start the server for --http");
  return server;
}

void HttpServer::Adopt(FileDescriptor connection, const SocketAddress& peer) {
  MHD_add_connection(daemon_, connection.Release(), peer.get(), peer.size);
}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

}  // namespace kerf
