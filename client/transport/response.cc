#include "client/transport/response.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <utility>

#include "base/text.h"

namespace kerf::transport {
namespace {

// A gRPC message starts with a compression flag and a big-endian size.
constexpr size_t kPrefixSize = 5;
// Protobuf's own limit.
constexpr uint32_t kMaxResponseBytes = std::numeric_limits<int32_t>::max();
// A size is only a claim until the bytes arrive.
constexpr uint32_t kMaxReservedBytes = 64 << 20;

Code ParseCode(std::string_view text) {
  uint8_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const auto code = static_cast<Code>(number);
  const bool valid = error == std::errc() && end == text.end() && code <= Code::kUnauthenticated;
  return valid ? code : Code::kUnknown;
}

// As gRPC maps them. Only UNAVAILABLE is worth a retry.
Code CodeOfHttpStatus(std::string_view status) {
  if (status == "400") return Code::kInternal;
  if (status == "401") return Code::kUnauthenticated;
  if (status == "403") return Code::kPermissionDenied;
  if (status == "404") return Code::kUnimplemented;
  const bool is_away = status == "429" || status == "502" || status == "503" || status == "504";
  return is_away ? Code::kUnavailable : Code::kUnknown;
}

uint32_t MessageSize(std::string_view prefix) {
  if (prefix[0] != 0) {
    throw RpcError(Code::kInternal, "the server's answer is compressed, which was not asked for");
  }
  uint32_t size = 0;
  std::memcpy(&size, prefix.data() + 1, sizeof(size));
  size = ntohl(size);
  if (size > kMaxResponseBytes) {
    throw RpcError(Code::kResourceExhausted,
                   "the server's answer of " + FormatBytes(size) + " is too large for a message");
  }
  return size;
}

}  // namespace

void Response::AddHeader(std::string_view name, std::string_view value) {
  if (name == "grpc-status") {
    trailers_.code = ParseCode(value);
  } else if (name == "grpc-message") {
    trailers_.message = Printable(PercentDecode(value));
  } else if (name == "kerf-request-id") {
    trailers_.details.request_id = value;
  } else if (name == "kerf-reason") {
    trailers_.details.reason = value;
  } else if (name == ":status") {
    http_error_ = value == "200" ? "" : "it answered with HTTP status " + Printable(value);
    code_if_cut_off_ = value == "200" ? Code::kUnavailable : CodeOfHttpStatus(value);
  } else if (name == "content-type" && !value.starts_with("application/grpc") &&
             http_error_.empty()) {
    http_error_ = "it answered with " + Quote(value) + ", not with gRPC";
  }
}

void Response::EndHeaders(bool ends_stream) {
  auto [code, message, details] = std::exchange(trailers_, {});
  if (!ends_stream) return;
  if (!code || (code == Code::kOk && !http_error_.empty())) {
    CutOff();
  } else if (code != Code::kOk) {
    if (message.empty())
      message = "the server answered with gRPC status " + std::to_string(static_cast<int>(*code));
    End(RpcError(*code, message, std::move(details)));
  } else if (!prefix_.empty()) {
    End(RpcError(Code::kInternal, "the server's answer is truncated"));
  } else {
    End(std::nullopt);
  }
}

void Response::AddData(std::string_view bytes) {
  if (ended_ || !http_error_.empty()) return;
  try {
    ReadMessages(bytes);
  } catch (const RpcError& error) {
    End(error);
  } catch (const std::bad_alloc&) {
    End(RpcError(Code::kResourceExhausted, "there is no memory for the server's answer"));
  }
}

void Response::CutOff() {
  if (ended_) return;
  if (code_if_cut_off_ == Code::kUnavailable) {
    End(RpcError(Code::kUnavailable, http_error_.empty() ? "the call was cut off" : http_error_));
  } else {
    End(RpcError(code_if_cut_off_, "a proxy in front of kerfd refused the call: " + http_error_ +
                                       "; check KERF_SERVER, KERF_TOKEN and the proxy's rules"));
  }
}

std::optional<std::string> Response::TakeMessage() {
  if (messages_.empty()) return std::nullopt;
  std::string message = std::move(messages_.front());
  messages_.pop_front();
  return message;
}

std::string Response::TakeOnlyMessage() {
  if (error_ || messages_.empty()) throw Failure();
  if (messages_.size() > 1) throw RpcError(Code::kInternal, "the server answered more than once");
  return std::move(messages_.front());
}

RpcError Response::Failure() const {
  return error_.value_or(RpcError(Code::kInternal, "the server ended a call without an answer"));
}

void Response::ReadMessages(std::string_view bytes) {
  const auto fill = [&](std::string& target, size_t size) {
    const std::string_view part = bytes.substr(0, size - target.size());
    bytes.remove_prefix(part.size());
    return (target += part).size() == size;
  };
  while (fill(prefix_, kPrefixSize)) {
    const uint32_t size = MessageSize(prefix_);
    partial_.reserve(std::min(size, kMaxReservedBytes));
    if (!fill(partial_, size)) return;
    messages_.push_back(std::exchange(partial_, {}));
    prefix_.clear();
  }
}

void Response::End(std::optional<RpcError> error) {
  if (!std::exchange(ended_, true)) error_ = std::move(error);
}

}  // namespace kerf::transport
