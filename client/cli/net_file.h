#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "core/caffe2/netdef_io.h"

namespace kerf::cli {

// Fails on a regular file that Git LFS has left in place of the real one.
absl::Status RefuseLfsPointer(const std::filesystem::path& path);
absl::Status RefuseOrtFormat(const std::filesystem::path& path);
// The same, and then its contents.
absl::StatusOr<std::string> ReadUsersFile(const std::filesystem::path& path);

// Both go by the file's extension, in any case.
bool IsOnnxPath(const std::filesystem::path& path);
absl::StatusOr<caffe2::Encoding> EncodingOf(const std::filesystem::path& path);

// Errors name the file.
absl::StatusOr<caffe2::NetDef> ReadNet(const std::filesystem::path& path);

// The contents of a file of that name for the net.
absl::StatusOr<std::string> EncodeNet(const caffe2::NetDef& net, const std::filesystem::path& path);

}  // namespace kerf::cli
