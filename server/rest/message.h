#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/cancel.h"

namespace kerf::rest {

struct Request {
  std::string_view method;
  // As it was sent, with its escapes.
  std::string_view path;
  // Empty for a header that it lacks.
  std::function<std::string_view(const char* name)> header;
  Cancelled cancelled;
  std::string body;
};

struct Response {
  unsigned status = 200;
  std::vector<std::pair<std::string, std::string>> headers;
  // The body, in pieces.
  std::vector<std::string> pieces;
};

// Where a body's JSON ends and its binary tensors begin.
inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

}  // namespace kerf::rest
