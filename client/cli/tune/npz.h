#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace kerf::cli {

// The .npy files in what numpy.savez or savez_compressed wrote, by their arrays' names. Takes their
// size off `bytes_left`, and fails before it reads more than that.
absl::StatusOr<std::map<std::string, std::string>> ReadNpz(const std::filesystem::path& path,
                                                           int64_t& bytes_left);

// For all samples together.
inline constexpr int64_t kMostSampleBytes = int64_t{2} << 30;

}  // namespace kerf::cli
