#include "server/rest/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace kerf::rest {

absl::StatusOr<std::string> Inflate(std::string_view compressed, int64_t most_bytes) {
  constexpr int kEitherHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(compressed.data()),
                  .avail_in = static_cast<uInt>(compressed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string body;
  std::array<char, 1 << 14> piece{};
  for (int result = Z_OK; result != Z_STREAM_END;) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END)
      return Invalid("the body is not what its Content-Encoding says");
    body.append(piece.data(), piece.size() - stream.avail_out);
    if (std::cmp_greater(body.size(), most_bytes)) {
      return Error(
          absl::StatusCode::kResourceExhausted,
          "the body inflates to more than %d bytes, the limit for one run (limits.run_bytes)",
          most_bytes);
    }
  }
  return body;
}

}  // namespace kerf::rest
