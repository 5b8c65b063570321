#pragma once

#include <cstddef>
#include <cstdint>

namespace kerf {

// A net without its weights, and one run request.
inline constexpr int kMaxMessageBytes = 256 << 20;
// A partition's tensors at their bounds. The first leaves room for a request's other fields.
inline constexpr int64_t kMaxRunInputBytes = kMaxMessageBytes - (1 << 20);
inline constexpr int64_t kMaxRunOutputBytes = 1 << 30;
inline constexpr size_t kMaxOps = 1'000'000;
inline constexpr int kMaxNesting = 32;
inline constexpr size_t kMaxRank = 32;
inline constexpr uint64_t kMaxWeightBytes = uint64_t{64} << 30;
// A weight whose values travel with its metadata.
inline constexpr size_t kMaxInlineBytes = 1024;
inline constexpr size_t kMaxIdBytes = 256;
inline constexpr size_t kMaxBackends = 16;
// What our clients put in one message of an upload.
inline constexpr size_t kUploadPieceBytes = size_t{1} << 20;

}  // namespace kerf
