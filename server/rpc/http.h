#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/file_descriptor.h"

struct MHD_Daemon;

namespace kerf {

// Serves /metrics, /healthz and /readyz on a thread of its own, until it is destroyed.
class HttpServer {
 public:
  struct Sources {
    std::function<std::string()> metrics;
    std::function<absl::Status()> ready;
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Sources sources);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  void Adopt(FileDescriptor connection, const SocketAddress& peer);

 private:
  explicit HttpServer(Sources sources) : sources_(std::move(sources)) {}

  Sources sources_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace kerf
