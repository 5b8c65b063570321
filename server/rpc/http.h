#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct MHD_Daemon;

namespace kerf {

// Serves /metrics, /healthz and /readyz on a thread of its own, until it is destroyed.
class HttpServer {
 public:
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> ready;
  };

  // `address` is HOST:PORT; port 0 takes any that is free.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address,
                                                           Sources sources);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  // With the port that it got.
  const std::string& address() const { return address_; }

 private:
  explicit HttpServer(Sources sources) : sources_(std::move(sources)) {}

  Sources sources_;
  MHD_Daemon* daemon_ = nullptr;
  std::string address_;
};

}  // namespace kerf
