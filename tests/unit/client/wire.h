#pragma once

#include <nghttp2/nghttp2.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// A server's bytes, written without a library so that they can be wrong.
namespace kerf::wire {

using Fields = std::vector<std::pair<std::string, std::string>>;

inline std::string BigEndian(uint32_t number, int bytes = 4) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(number >> (8 * bytes));
  return out;
}

inline std::string Varint(uint64_t number) {
  std::string out;
  for (; number >= 128; number /= 128) out += static_cast<char>(128 + (number % 128));
  return out + static_cast<char>(number);
}

// Protobuf.

inline std::string IntField(uint64_t field, int64_t value) {
  return Varint(field * 8) + Varint(value);
}

inline std::string BytesField(uint64_t field, std::string_view bytes) {
  return Varint((field * 8) + 2) + Varint(bytes.size()).append(bytes);
}

// An input of a ModelInferRequest, or an output of its response.
inline std::string TensorMetadata(std::string_view name, std::string_view datatype,
                                  const std::vector<int64_t>& dims) {
  std::string packed;
  for (const int64_t dim : dims) packed += Varint(dim);
  return BytesField(5, BytesField(1, name) + BytesField(2, datatype) +
                           (dims.empty() ? "" : BytesField(3, packed)));
}

inline std::string RawOutput(std::string_view bytes) { return BytesField(6, bytes); }

// HTTP/2.

inline std::string Frame(uint8_t type, uint8_t flags, int32_t stream, std::string_view payload) {
  return BigEndian(payload.size(), 3) + BigEndian(type, 1) + BigEndian(flags, 1) +
         BigEndian(stream).append(payload);
}

// As HPACK literals, which leave the decoder's table as it is.
inline std::string HeaderBlock(const Fields& fields) {
  const auto literal = [](const std::string& text) {
    return (text.size() < 127 ? Varint(text.size()) : "\x7f" + Varint(text.size() - 127)) + text;
  };
  std::string block;
  for (const auto& [name, value] : fields) block += '\0' + literal(name) + literal(value);
  return block;
}

inline std::string Headers(int32_t stream, const Fields& fields, uint8_t flags = 0) {
  return Frame(NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream, HeaderBlock(fields));
}

inline std::string Data(int32_t stream, std::string_view bytes, uint8_t flags = 0) {
  return Frame(NGHTTP2_DATA, flags, stream, bytes);
}

inline std::string EmptySettings() { return Frame(NGHTTP2_SETTINGS, 0, 0, ""); }

inline std::string RstStream(int32_t stream, uint32_t error) {
  return Frame(NGHTTP2_RST_STREAM, 0, stream, BigEndian(error));
}

inline std::string GoAway(int32_t last_stream) {
  return Frame(NGHTTP2_GOAWAY, 0, 0, BigEndian(last_stream) + BigEndian(NGHTTP2_NO_ERROR));
}

// gRPC.

inline std::string Message(std::string_view bytes) {
  return '\0' + BigEndian(bytes.size()).append(bytes);
}

inline std::string ResponseHeaders(int32_t stream) {
  return Headers(stream, {{":status", "200"}, {"content-type", "application/grpc"}});
}

inline std::string Trailers(int32_t stream, const std::string& status, Fields more = {}) {
  more.emplace_back("grpc-status", status);
  return Headers(stream, more, NGHTTP2_FLAG_END_STREAM);
}

inline std::string TrailersOnly(int32_t stream, const std::string& status, Fields more = {}) {
  more.insert(more.begin(), {{":status", "200"}, {"content-type", "application/grpc"}});
  return Trailers(stream, status, std::move(more));
}

// A call that succeeds, whatever `body` holds.
inline std::string Succeed(int32_t stream, std::string_view body) {
  return ResponseHeaders(stream) + Data(stream, body) + Trailers(stream, "0");
}

}  // namespace kerf::wire
