#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kerf/v1/compiler.pb.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace kerf {

// The C++ client of kerf.v1.CompilerService. Thread-safe. Calls fail at once, with the address, if
// the server is down.
class Client {
 public:
  // `address` is HOST:PORT or unix:PATH. Connects at the first call.
  static absl::StatusOr<Client> For(const std::string& address);
  // For a channel of the caller's own; `address` only appears in errors.
  Client(std::shared_ptr<grpc::Channel> channel, std::string address);

  absl::StatusOr<v1::TransformResponse> Transform(const v1::TransformRequest& request) const;
  // Uploads those of the weights, packed elements by digest, that the server lacks. Returns how
  // many bytes it sent.
  absl::StatusOr<int64_t> UploadWeights(const std::map<std::string, std::string_view>& weights,
                                        std::string_view affinity) const;
  absl::StatusOr<v1::ListGraphsResponse> ListGraphs() const;
  absl::StatusOr<v1::ListBackendsResponse> ListBackends() const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
  std::string address_;
};

}  // namespace kerf
