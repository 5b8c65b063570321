#pragma once

#include <cstddef>
#include <cstdint>

namespace kerf {

// The most that the limits below can be. Protobuf parses no deeper nesting.
inline constexpr int kMaxNesting = 32;
inline constexpr size_t kMaxRank = 32;

// What a deployment can change, under "limits" in its configuration and by the same names.
struct Limits {
  // A net without its weights, with its functions inlined.
  int64_t net_bytes = 256 << 20;
  // One run request.
  int64_t run_bytes = 256 << 20;
  int64_t ops = 1'000'000;
  int64_t nesting = kMaxNesting;
  int64_t rank = kMaxRank;
  int64_t weight_bytes = int64_t{64} << 30;
};

// A partition's outputs at their bounds, and the most that net_bytes and run_bytes can be. Protobuf
// holds less than twice this.
inline constexpr int64_t kMaxMessageBytes = 1 << 30;

// A weight whose values travel with its metadata.
inline constexpr size_t kMaxInlineBytes = 1024;
inline constexpr size_t kMaxIdBytes = 256;
inline constexpr size_t kMaxBackends = 16;
// What our clients put in one message of an upload.
inline constexpr size_t kUploadPieceBytes = size_t{1} << 20;

}  // namespace kerf
