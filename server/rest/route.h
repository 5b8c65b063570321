#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kerf::rest {

// What a path under /v2 asks for.
struct Route {
  // The name of the gRPC method that does the same.
  std::string_view call;
  std::string_view http_method;
  std::string model;
  std::string version;
};

// A model's name may have slashes in it, as Triton's clients send it, so a path is read from its
// end.
std::optional<Route> RouteOf(std::string_view path);

}  // namespace kerf::rest
